import asyncio
import random

from ops.batcher import Batcher


def test_each_question_gets_its_own_answer_within_the_load_and_a_failure_spoils_no_other():
    rng, batches = random.Random(0), []
    loads = [rng.choice([0, 0.05, 0.3, 1]) for _ in range(200)]

    def answer_all(questions):
        batches.append(questions)
        return [ValueError() if question == 9 else 1 / (question - 5) for question in questions]

    async def ask(batcher, question):
        for _ in range(rng.randrange(5)):
            await asyncio.sleep(0)
        return await batcher.ask(question, loads[question])

    async def ask_all(batcher):
        return await asyncio.gather(*(ask(batcher, n) for n in range(200)), return_exceptions=True)

    answers = asyncio.run(ask_all(Batcher(answer_all)))
    assert (type(answers.pop(9)), type(answers.pop(5))) == (ValueError, ZeroDivisionError)
    assert answers == [1 / (n - 5) for n in range(200) if n not in (5, 9)]
    assert max(sum(loads[question] for question in batch) for batch in batches) <= 1 + 1e-9
    assert max(map(len, batches)) > 2

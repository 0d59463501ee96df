"""Ranks the requests that have come meanwhile in one go. None waits for company."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Q = TypeVar("Q")
A = TypeVar("A")


class Batcher(Generic[Q, A]):
    """`answer_all` gives an answer or an error for each question.

    It runs on the event loop, a batch at a time: a thread would only add two hand-overs of the GIL.
    """

    def __init__(self, answer_all: Callable[[Sequence[Q]], Sequence[A | Exception]]) -> None:
        self._answer_all = answer_all
        self._waiting: deque[tuple[Q, float, asyncio.Future[A | Exception]]] = deque()

    async def ask(self, question: Q, load: float) -> A:
        """The loads of a batch add up to at most 1."""
        future: asyncio.Future[A | Exception] = asyncio.get_running_loop().create_future()
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._answer_a_batch)
        self._waiting.append((question, load, future))
        if isinstance(answer := await future, Exception):
            raise answer
        return answer

    def _answer_a_batch(self) -> None:
        batch = [self._waiting.popleft()]
        room = 1 - batch[0][1]
        while self._waiting and (room := room - self._waiting[0][1]) >= 0:
            batch.append(self._waiting.popleft())
        questions, _, futures = zip(*batch, strict=True)
        for future, answer in zip(futures, self._try(questions), strict=True):
            if not future.cancelled():
                future.set_result(answer)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._answer_a_batch)

    def _try(self, questions: Sequence[Q]) -> Sequence[A | Exception]:
        try:
            return self._answer_all(questions)
        except Exception as error:
            # One question may be at fault, and the others must not fail with it.
            return [error] if len(questions) == 1 else [self._try([question])[0] for question in questions]

import numpy as np
import pytest
import torch

from streamer.alarms import Alarms
from streamer.loop import Loop
from streamer.metrics import sigmoid
from streamer.training.gate import Gate
from tests.support.project import MINUTE, T0, shop_logs
from tests.support.stretches import by_minute


class Ticks:
    """A gate that has seen twelve healthy ticks."""

    def __init__(self):
        self.rng, self.alarms = np.random.default_rng(0), Alarms()
        self.gate = Gate(self.alarms)
        assert all(self.judge().reason is None for _ in range(12))

    def judge(self, learner=lambda z: z, served=lambda z: z, jump=0.05, rows=2000):
        truth = self.rng.normal(-1, 1, rows)
        noisy = truth + self.rng.normal(0, 0.2, (2, rows))
        return self.gate.judge(
            served(noisy[0]), learner(noisy[1]), self.rng.random(rows) < sigmoid(truth), jump, True, T0
        )


def test_noise_alone_holds_nothing():
    ticks = Ticks()
    assert not any(ticks.judge(rows=rows).reason for rows in [3, 30, 3000] * 200)


def test_a_worse_learner_is_held_then_alarmed_then_sent_back():
    ticks = Ticks()
    verdicts = [ticks.judge(learner=lambda z: z + 0.8) for _ in range(10)]
    assert all("above the live version's" in verdict.reason for verdict in verdicts)
    assert [verdict.diverged for verdict in verdicts] == [False] * 9 + [True]
    assert "gate_shut" in ticks.alarms.active
    assert (ticks.judge().reason, ticks.alarms.active) == (None, {})


def test_evidence_is_pooled_over_small_ticks():
    ticks = Ticks()
    assert any(ticks.judge(learner=lambda z: z + 0.8, rows=10).reason for _ in range(200))


def test_a_wild_jump_is_held_until_the_learner_has_proved_better():
    ticks = Ticks()
    verdicts = [ticks.judge(served=lambda z: z + 2, jump=2) for _ in range(4)]
    assert [verdict.reason is None for verdict in verdicts] == [False, False, False, True]
    assert "worse_than_constant" in ticks.alarms.active


@pytest.mark.parametrize(("damage", "reason"), [(float("nan"), "not finite"), (1000, "above the live")])
@pytest.mark.parametrize("part", ["embeddings", "network"])
def test_a_damaged_learner_never_goes_live_and_goes_back_by_itself(project, part, damage, reason):
    logs, loop = shop_logs(minutes=30), Loop(project.config)
    for stretch in by_minute(project.stretches(*logs)):
        if stretch.until_ms == T0 + 15 * MINUTE:
            before, model = loop.live.model.digest(), loop.learner.model
            with torch.no_grad():
                (model.table["embedding"] if part == "embeddings" else model.network.bias).add_(damage)
            model.table.flat("changed")[:] = True
            loop.advance(stretch)
            assert loop.live.model.digest() == before == loop.learner.model.digest()
        else:
            loop.advance(stretch)
    assert [reason in hold["reason"] for hold in loop.gate.holds] == [True]
    assert loop.summary()["served"]["ne"] == pytest.approx(project.backtest(*logs)["served"]["ne"], abs=0.01)


def test_a_snapshot_taken_while_the_gate_is_shut_keeps_both_models(project):
    loop = Loop(project.config)
    for stretch in by_minute(project.stretches(*shop_logs(minutes=12, users=5000))):
        if stretch.until_ms == T0 + 10 * MINUTE:
            loop.learner.model.dense["bias"] += 1.5
        loop.advance(stretch)
        if loop.gate.held:
            break
    restored = Loop(project.config, saved=loop.state())
    assert restored.live.model.digest() == loop.live.model.digest() != loop.learner.model.digest()
    restored.live.model.load(restored.learner.model.export_changes())
    assert restored.live.model.digest() == loop.learner.model.digest()


@pytest.mark.parametrize(
    "world",
    [{}, {"click_rate": 0.005}, {"item_life_ms": 20 * MINUTE}, {"shift_ms": T0 + 40 * MINUTE}],
    ids=str,
)
def test_at_most_one_healthy_version_in_twenty_is_held(project, world):
    versions = project.backtest(*shop_logs(minutes=80, per_minute=500, **world))["versions"]
    assert versions["held"] <= 0.05 * (versions["held"] + versions["promoted"])


def test_a_cold_start_with_a_long_window_raises_no_alarm(project):
    project.change(join={"window": "20m"})
    assert project.backtest(*shop_logs(minutes=70, per_minute=1000, click_rate=0.05))["alarms"] == []

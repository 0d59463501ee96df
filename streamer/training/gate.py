"""Decides at each tick whether the learner becomes the live version."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from streamer.alarms import Alarms
from streamer.metrics import entropy, log_losses
from streamer.units import format_time

_NOISE = 4.0  # standard errors
_HALF_LIFE_ROWS = 2000
_WILD_JUMP = 1.0  # mean change of logit; it must also be four times the usual one
_JUMP_HOLDS = 3  # after these, a learner that is no worse has shown that the jump was real
_MOST_HOLDS = 10
_WARM_UP_VERSIONS = 10
_REMEMBERED_HOLDS = 50


@dataclass
class Excess:
    """How much more loss one predictor has than another, pooled over recent rows."""

    total: float = 0
    squares: float = 0
    baseline: float = 0

    def add(self, losses: np.ndarray, baseline: np.ndarray) -> "Excess":
        kept = 0.5 ** (len(losses) / _HALF_LIFE_ROWS)
        excess = losses - baseline
        self.total = self.total * kept + float(excess.sum())
        self.squares = self.squares * kept**2 + float(np.square(excess).sum())
        self.baseline = self.baseline * kept + float(baseline.sum())
        return self

    @property
    def share(self) -> float:
        return self.total / max(self.baseline, 1e-9)

    def is_over(self, share: float) -> bool:
        return self.share > share and self.total > _NOISE * self.squares**0.5


class Verdict(NamedTuple):
    reason: str | None = None  # why the candidate is held
    diverged: bool = False  # the learner must go back to the live version


class Gate:
    def __init__(self, alarms: Alarms) -> None:
        self._alarms = alarms
        self.promoted = self.held = 0
        self.holds: list[dict[str, Any]] = []
        self._held_in_a_row = self._watched_ticks = 0
        self._usual_jump = 0.0
        self._click_rate = 0.0
        self._over_live, self._over_constant = Excess(), Excess()

    def judge(
        self,
        served: np.ndarray,
        learned: np.ndarray,
        labels: np.ndarray,
        jump: float,
        finite: bool,
        now_ms: int,
    ) -> Verdict:
        """`served` and `learned` are the live version's and the learner's logits for the same rows."""
        served_losses = log_losses(served, labels)
        if served.any():  # before the first version every logit is 0
            self._watch_served(served_losses, labels)
        if finite and np.isfinite(jump) and np.isfinite(learned).all():
            verdict = self._compare(log_losses(learned, labels), served_losses, jump)
        else:
            verdict = Verdict("it has a value that is not finite", diverged=True)
        if verdict.reason is None:
            self.promoted += 1
            self._held_in_a_row = 0
            self._usual_jump += 0.2 * (jump - self._usual_jump)
            self._alarms.update("gate_shut", None)
            return verdict
        self.held += 1
        self._held_in_a_row += 1
        if self._held_in_a_row % _MOST_HOLDS == 0:
            verdict = verdict._replace(diverged=True)
        if verdict.diverged:
            self.forget_evidence()
        if verdict.diverged or self._held_in_a_row > _JUMP_HOLDS:
            self._alarms.update("gate_shut", f"no new version since before {format_time(now_ms)}: {verdict.reason}")
        self.holds = [*self.holds, {"event_time_ms": now_ms, **verdict._asdict()}][-_REMEMBERED_HOLDS:]
        return verdict

    def forget_evidence(self) -> None:
        """The learner was replaced, so its record no longer counts."""
        self._over_live = Excess()

    def _compare(self, losses: np.ndarray, served_losses: np.ndarray, jump: float) -> Verdict:
        pooled = self._over_live.add(losses, served_losses)
        for excess in (Excess().add(losses, served_losses), pooled):
            if excess.is_over(0.01):
                return Verdict(f"its log loss is {excess.share:.0%} above the live version's", excess.is_over(1.0))
        wild = self.promoted >= _WARM_UP_VERSIONS and jump > max(_WILD_JUMP, 4 * self._usual_jump)
        if wild and not (self._held_in_a_row >= _JUMP_HOLDS and pooled.total <= 0):
            return Verdict(f"its logits jump by {jump:.2f} on average, where {self._usual_jump:.2f} is usual")
        return Verdict()

    def _watch_served(self, losses: np.ndarray, labels: np.ndarray) -> None:
        self._watched_ticks += 1
        weight = max(1 - 0.5 ** (len(labels) / _HALF_LIFE_ROWS), 1 / self._watched_ticks)
        self._click_rate += weight * (float(labels.mean()) - self._click_rate)
        if self._watched_ticks <= _WARM_UP_VERSIONS or not entropy(self._click_rate):
            return
        constant = -np.log(np.where(labels, self._click_rate, 1 - self._click_rate))
        excess = self._over_constant.add(losses, constant)
        if excess.is_over(0.02):
            self._alarms.update("worse_than_constant", f"served log loss is {excess.share:.0%} above a constant's")
        elif excess.share <= 0.01:
            self._alarms.update("worse_than_constant", None)

    _PLAIN = ("promoted", "held", "holds", "_held_in_a_row", "_watched_ticks", "_usual_jump", "_click_rate")

    def state(self) -> dict[str, Any]:
        plain = {name.lstrip("_"): getattr(self, name) for name in self._PLAIN}
        return {**plain, "over_live": asdict(self._over_live), "over_constant": asdict(self._over_constant)}

    def restore(self, state: dict[str, Any]) -> None:
        for name in self._PLAIN:
            setattr(self, name, state[name.lstrip("_")])
        self._over_live, self._over_constant = Excess(**state["over_live"]), Excess(**state["over_constant"])

"""Notices lost clicks, so that they do not teach "nobody clicks"."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from models.group import ALONE, Group
from streamer.alarms import Alarms
from streamer.events import END_OF_TIME, START_OF_TIME, Events
from streamer.units import format_time

_EXPECTED, _FEWEST = 30, 10  # positives in the look-back
_HOUR_MS = 3_600_000
_NEW_LEVEL_MS = 3 * _HOUR_MS
# The usual rate forgets by half over six hours or 300 positives, whichever takes longer.
_HALF_LIFE_MS, _HALF_LIFE_POSITIVES = 6 * _HOUR_MS, 300


def contrast_keys(examples: Mapping[str, str | None]) -> str:
    shown, clicked = examples.get("impressions"), examples.get("clicks")
    return f" (an impression has {shown}, and a click has {clicked})" if shown and clicked else ""


@dataclass
class _Memory:
    first_click_ms: int = END_OF_TIME
    whole_from_ms: int = START_OF_TIME  # windows that closed earlier may have lost clicks to retention
    clicks: int = 0
    matches: int = 0
    released: int = 0
    latest_positives: list[int] = field(default_factory=list)  # their numbers among the released
    usual_impressions: float = 0
    usual_positives: float = 0
    judged_ms: int = 0
    # While clicks are missing: since when they have come at a low level, and how many.
    low_since_ms: int | None = None
    low_impressions: int = 0
    low_positives: int = 0
    last_positive_ms: int = 0


class ClickGuard:
    def __init__(self, alarms: Alarms, alarm: str = "clicks_lost", group: Group = ALONE) -> None:
        self._alarms, self._alarm, self._group = alarms, alarm, group
        self._memory = _Memory()
        self.example_keys: Mapping[str, str | None] = {}

    def see_clicks(self, clicks: Events, matches: int) -> None:
        everyone = self._group.numbers(len(clicks), matches, clicks.due_ms[0] if len(clicks) else END_OF_TIME)
        self._memory.clicks += int(everyone[:, 0].sum())
        self._memory.matches += int(everyone[:, 1].sum())
        self._memory.first_click_ms = int(everyone[:, 2].min(initial=self._memory.first_click_ms))

    def distrust_before(self, closed_ms: int) -> None:
        self._memory.whole_from_ms = max(self._memory.whole_from_ms, closed_ms)

    def trusted(self, closed_ms: np.ndarray, labels: np.ndarray, now_ms: int) -> np.ndarray:
        """Which of a tick's released impressions have labels that can be believed."""
        trusted = closed_ms >= max(self._memory.first_click_ms, self._memory.whole_from_ms)
        _, judged = self._group.pooled(closed_ms[trusted], labels[trusted])
        if not len(judged):
            return trusted
        doubt = self._doubt(judged, now_ms)
        self._alarms.update(self._alarm, doubt and f"at {format_time(now_ms)}, {doubt}; training waits")
        return trusted & (doubt is None)

    def _doubt(self, labels: np.ndarray, now_ms: int) -> str | None:
        memory = self._memory
        if memory.clicks >= _EXPECTED and not memory.matches:
            keys = contrast_keys(self.example_keys)
            return f"none of {memory.clicks} clicks has found its impression, so join.key may be wrong{keys}"
        if self._clicks_are_lost(labels, now_ms):
            rate = memory.usual_positives / memory.usual_impressions
            return f"under a third of the usual clicks ({rate:.2%} of impressions) find their impression"
        return None

    def _clicks_are_lost(self, labels: np.ndarray, now_ms: int) -> bool:
        memory = self._memory
        positives = np.flatnonzero(labels)
        memory.latest_positives += (memory.released + positives[-_FEWEST:]).tolist()
        del memory.latest_positives[:-_FEWEST]
        memory.released += len(labels)
        if not self._too_few(len(labels), len(positives)):
            forgotten = min((now_ms - memory.judged_ms) / _HALF_LIFE_MS, len(positives) / _HALF_LIFE_POSITIVES)
            memory.usual_impressions = memory.usual_impressions * 0.5**forgotten + len(labels)
            memory.usual_positives = memory.usual_positives * 0.5**forgotten + len(positives)
        elif self._is_new_level(len(labels), len(positives), now_ms):
            memory.usual_impressions, memory.usual_positives = memory.low_impressions, memory.low_positives
        else:
            return True
        memory.low_since_ms, memory.judged_ms = None, now_ms
        return False

    def _too_few(self, impressions: int, positives: int) -> bool:
        memory = self._memory
        if memory.usual_positives < _EXPECTED:
            return False
        look_back = _EXPECTED * memory.usual_impressions / memory.usual_positives
        # A tick longer than the look-back is also judged whole: an outage may end just before it does.
        if impressions > look_back and positives < impressions / look_back * _FEWEST:
            return True
        return memory.released - memory.latest_positives[0] > look_back

    def _is_new_level(self, impressions: int, positives: int, now_ms: int) -> bool:
        memory = self._memory
        if memory.low_since_ms is None or now_ms - memory.last_positive_ms > _HOUR_MS:
            memory.low_since_ms, memory.low_impressions, memory.low_positives = now_ms, 0, 0
            memory.last_positive_ms = now_ms
        memory.low_impressions += impressions
        memory.low_positives += positives
        if not positives:
            return False
        memory.last_positive_ms = now_ms
        return now_ms - memory.low_since_ms >= _NEW_LEVEL_MS and memory.low_positives >= _EXPECTED

    def state(self) -> dict[str, Any]:
        return asdict(self._memory)

    def restore(self, state: dict[str, Any]) -> None:
        self._memory = _Memory(**state)

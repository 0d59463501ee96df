"""The events that a replay's state has taken in, so that a daemon which starts from it can skip them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from models.hashing import mix_pairs
from streamer.events import Events


@dataclass(frozen=True)
class Seen:
    """All events before `before_ms`, and those later ones that were waiting in the timeline."""

    before_ms: int
    last_ms: int
    waiting: dict[str, np.ndarray]  # their marks, by stream

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Seen":
        return cls(**state)

    def state(self) -> dict[str, Any]:
        return asdict(self)

    def is_new(self, stream: str, events: Events) -> np.ndarray:
        new = events.time_ms >= self.before_ms
        unsure = np.flatnonzero(new & (events.time_ms <= self.last_ms))
        new[unsure] = ~np.isin(_marks(events)[unsure], self.waiting[stream])
        return new


def handed_over(intake: dict[str, Any]) -> dict[str, Any]:
    """A replay's intake state as a daemon takes it: the files' clocks and checks say nothing of the topics."""
    timeline = intake["timeline"]
    waiting = {stream: Events.from_state(queue) for stream, queue in timeline["queues"].items()}
    last_ms = max(int(events.time_ms.max(initial=timeline["until_ms"])) for events in waiting.values())
    seen = Seen(timeline["until_ms"], last_ms, {stream: _marks(events) for stream, events in waiting.items()})
    clocks = {
        stream: {name: values[:0] for name, values in state.items()} for stream, state in timeline["clocks"].items()
    }
    proven: dict[str, list[str]] = {stream: [] for stream in waiting}
    return {**intake, "timeline": {**timeline, "clocks": clocks}, "seen": seen.state(), "proven": proven}


def _marks(events: Events) -> np.ndarray:
    return mix_pairs(events.key, events.time_ms + 1)

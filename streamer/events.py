"""Decoded events in columns, and a queue that hands them out in time order."""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from models.samples import Samples

START_OF_TIME, END_OF_TIME = -(2**62), 2**62
_ARRAYS = ("time_ms", "due_ms", "key", "origin", "logit")


@dataclass(frozen=True)
class Events:
    """Impressions or clicks. The arrays are never changed, so a snapshot needs no copy of them."""

    time_ms: np.ndarray  # int64: its own time
    due_ms: np.ndarray  # int64: when the next stage acts on it
    key: np.ndarray  # int64: the join key
    origin: np.ndarray  # int64: its row in a file, or its offset
    logit: np.ndarray  # float32: its score as served
    samples: Samples  # a click has no fields

    @classmethod
    def of(cls, time_ms: np.ndarray, key: np.ndarray, origin: np.ndarray, samples: Samples) -> "Events":
        return cls(time_ms, time_ms, key, origin, np.zeros(len(key), np.float32), samples)

    @classmethod
    def empty(cls, fields: int = 0) -> "Events":
        none = np.empty(0, np.int64)
        return cls.of(none, none, none, Samples.empty(0, fields))

    @classmethod
    def concat(cls, parts: Sequence["Events"]) -> "Events":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return (filled or parts or [cls.empty()])[0]
        arrays = {name: np.concatenate([getattr(part, name) for part in filled]) for name in _ARRAYS}
        return cls(**arrays, samples=Samples.concat([part.samples for part in filled]))

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, index: slice | np.ndarray) -> "Events":
        """Rows by a slice or by an array of positions."""
        return Events(**{name: getattr(self, name)[index] for name in _ARRAYS}, samples=self.samples[index])

    def where(self, mask: np.ndarray) -> "Events":
        return self if mask.all() else self[np.flatnonzero(mask)]

    def but(self, **columns: Any) -> "Events":
        return replace(self, **columns)

    def in_order(self) -> "Events":
        """By due time. Ties go by time, key and content, so the order of arrival leaves no trace."""
        if (self.due_ms[1:] > self.due_ms[:-1]).all():
            return self
        order = np.argsort(self.due_ms, kind="stable")
        due_ms = self.due_ms[order]
        equal = np.concatenate([[False], due_ms[1:] == due_ms[:-1], [False]])
        tied = np.flatnonzero(equal[1:] | equal[:-1])
        if len(tied):
            rows = order[tied]
            ranks = self.samples.fingerprints()[rows], self.key[rows], self.time_ms[rows], due_ms[tied]
            order[tied] = rows[np.lexsort(ranks)]
        return self[order]

    def state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return {**arrays, "keys": self.samples.keys, "lengths": self.samples.lengths}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Events":
        return cls(**{name: state[name] for name in _ARRAYS}, samples=Samples(state["keys"], state["lengths"]))


class Cursor:
    """Walks through events that are in order."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._at = 0

    @property
    def next_due_ms(self) -> int:
        return int(self._events.due_ms[self._at]) if self._at < len(self._events) else END_OF_TIME

    def pop_before(self, due_ms: int) -> Events:
        start, self._at = self._at, int(self._events.due_ms.searchsorted(due_ms))
        return self._events[start : self._at]

    def rest(self) -> Events:
        return self._events[self._at :]


class EventQueue:
    """Holds events in the chunks that they came in, so taking some out does not copy the rest."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Cursor]] = []
        self._pushes = itertools.count()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def next_due_ms(self) -> int:
        return self._heap[0][0] if self._heap else END_OF_TIME

    def push(self, events: Events) -> None:
        self._size += len(events)
        self._push(Cursor(events.in_order()))

    def _push(self, chunk: Cursor) -> None:
        if chunk.next_due_ms != END_OF_TIME:
            heapq.heappush(self._heap, (chunk.next_due_ms, next(self._pushes), chunk))

    def pop_before(self, due_ms: int) -> Events:
        parts = []
        while self.next_due_ms < due_ms:
            chunk = heapq.heappop(self._heap)[2]
            parts.append(chunk.pop_before(due_ms))
            self._push(chunk)
        merged = Events.concat(parts)
        self._size -= len(merged)
        return merged.in_order() if len(parts) > 1 else merged

    def everything(self) -> Events:
        """All events, in no set order. They stay in the queue."""
        return Events.concat([chunk.rest() for _, _, chunk in self._heap])

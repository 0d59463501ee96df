"""Which ids get a row, and which lose it, so that the table stays within its budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from models.table import NO_KEYS, Table

MINUTE_MS = 60_000


@dataclass(frozen=True)
class Budget:
    memory_bytes: int = 4 * 2**30
    expire_after_ms: int = 30 * 24 * 60 * MINUTE_MS

    def max_ids(self, width: int) -> int:
        """An id has a row in the learner and in the live version, and its rates, sums, keys and map slots."""
        return max(self.memory_bytes // (2 * 4 * (width + 1) + 164), 2)


class Admission:
    """Every id is admitted at once while the table is under half full. After that it must come twice."""

    def __init__(self, max_ids: int, expire_after_ms: int) -> None:
        self._max_ids, self._expire_after_ms = max_ids, expire_after_ms
        self._sightings = np.empty(0, np.int32)  # the high half of a waiting key, at a place given by the key
        self._swept_hour = 0

    def admit(self, unknown: np.ndarray, size: int) -> np.ndarray:
        """The distinct keys to add, out of every occurrence of the keys that a table of `size` lacks."""
        keys, counts = np.unique(unknown, return_counts=True)
        max_ids = self._max_ids
        if size + len(keys) <= max_ids // 2:
            return keys
        if len(self._sightings) != max_ids:
            self._sightings = np.zeros(max_ids, np.int32)
        places, tags = keys % max_ids, (keys >> 32).astype(np.int32)
        counts += self._sightings[places] == tags
        self._sightings[places] = tags
        most_seen = np.argsort(-counts, kind="stable")[: max(max_ids - size, 0)]
        return keys[most_seen[counts[most_seen] > 1]]

    def stale(self, table: Table, now_ms: int) -> np.ndarray:
        """The keys to drop: those that expired and, from a table that is nearly full, the longest unseen."""
        seen, keys = table.flat("seen_minute"), table.flat("key")
        if len(table) > self._max_ids * 0.9:
            trained = table.read("squares")[:, 1]  # among ids of the same minute, the rarest go first
            return keys[np.lexsort((keys, trained, seen))[: len(table) - int(self._max_ids * 0.8)]]
        hour = now_ms // (60 * MINUTE_MS)
        if hour == self._swept_hour:
            return NO_KEYS
        self._swept_hour = hour
        return keys[seen < (now_ms - self._expire_after_ms) // MINUTE_MS]

    def state(self) -> dict[str, Any]:
        return {"sightings": self._sightings.copy(), "swept_hour": self._swept_hour}

    def restore(self, state: dict[str, Any]) -> None:
        self._sightings, self._swept_hour = state["sightings"].copy(), state["swept_hour"]

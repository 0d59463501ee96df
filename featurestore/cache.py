"""Online values of one view, kept for a short time."""

import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from featurestore.view import NEVER, View

MAX_ENTITIES = 2_000_000
# What is written after a value was read was not there for an event from well before that either.
_BACKLOG_MS, _LIFETIMES_FOR_A_BACKLOG = 60_000, 20


class OnlineCache:
    """Asks Feast only for distinct entities that it lacks. It is emptied whole when it is too old or full."""

    def __init__(self, view: View, lifetime_ms: int) -> None:
        self._view = view
        self._lifetime_s = lifetime_ms / 1000
        self._clear()

    def _clear(self) -> None:
        self._cleared_at, self._cleared_ms = time.monotonic(), time.time() * 1000
        # Id 0, the missing key, is always there and has no values.
        self._ids = np.zeros(1, np.int64)  # sorted
        self._rows = np.zeros(1, np.int64)  # for each id, its row in the two below
        self._time_ms = np.array([NEVER])
        self._values = pa.Table.from_pylist([{}], self._view.schema)

    def read(self, ids: np.ndarray, keys: Sequence[pa.Array], newest_ms: int) -> tuple[np.ndarray, pa.Table]:
        """As `View.read_online`, for entities that may repeat. `ids` identify the `keys`.

        `newest_ms` is the time of the last event that they are for.
        """
        lifetime_s = self._lifetime_s * (_LIFETIMES_FOR_A_BACKLOG if newest_ms < self._cleared_ms - _BACKLOG_MS else 1)
        if time.monotonic() - self._cleared_at >= lifetime_s or len(self._ids) > MAX_ENTITIES:
            self._clear()
        distinct, inverse = np.unique(ids, return_inverse=True)
        places = np.searchsorted(self._ids, distinct)
        rows = self._rows.take(places, mode="clip")
        lacking = np.flatnonzero(self._ids.take(places, mode="clip") != distinct)
        if len(lacking):
            example = np.empty(len(distinct), np.int64)
            example[inverse] = np.arange(len(ids))
            time_ms, values = self._view.read_online([key.take(example[lacking]) for key in keys])
            rows[lacking] = len(self._ids) + np.arange(len(lacking))
            self._ids = np.insert(self._ids, places[lacking], distinct[lacking])
            self._rows = np.insert(self._rows, places[lacking], rows[lacking])
            self._time_ms = np.concatenate([self._time_ms, time_ms])
            self._values = pa.concat_tables([self._values, values]).combine_chunks()
        rows = rows[inverse]
        return self._time_ms[rows], self._values.take(rows)

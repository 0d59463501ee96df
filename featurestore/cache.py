"""Online values of one view, kept for a short time."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featurestore.view import NEVER, View

MAX_ENTITIES = 2_000_000
# What is written after a value was read was not there for an event from well before that either.
_BACKLOG_MS, _LIFETIMES_FOR_A_BACKLOG = 60_000, 20
_SECOND_LOOK = 2000  # costs about as much as copying this many entries


class _Entries(NamedTuple):
    """Id 0, the missing key, is always among them, and has no values."""

    ids: np.ndarray  # sorted
    rows: np.ndarray  # for each id, its row in the two below
    time_ms: np.ndarray
    values: pa.Table

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Each one's row, or -1."""
        places = self.ids.searchsorted(ids)
        return np.where(self.ids.take(places, mode="clip") == ids, self.rows.take(places, mode="clip"), -1)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, pa.Table]:
        return self.time_ms[rows], self.values.take(rows)

    def plus(self, ids: np.ndarray, time_ms: np.ndarray, values: pa.Table) -> "_Entries":
        """`ids` are sorted and new."""
        places = self.ids.searchsorted(ids)
        return _Entries(
            np.insert(self.ids, places, ids),
            np.insert(self.rows, places, len(self.ids) + np.arange(len(ids))),
            np.concatenate([self.time_ms, time_ms]),
            pa.concat_tables([self.values, values]).combine_chunks(),
        )


class OnlineCache:
    """Asks Feast only for distinct entities that it lacks. It is emptied whole when it is too old or full.

    Adding to entries copies them all. So new ones are kept apart, until that has cost as much as one such copy.
    """

    def __init__(self, view: View, lifetime_ms: int) -> None:
        self._view = view
        self._lifetime_s = lifetime_ms / 1000
        zero = np.zeros(1, np.int64)
        self._empty = _Entries(zero, zero, np.array([NEVER]), pa.Table.from_pylist([{}], view.schema))
        self._clear()

    def _clear(self) -> None:
        self._cleared_at, self._cleared_ms = time.monotonic(), time.time() * 1000
        self._settled, self._recent, self._cost = self._empty, self._empty, 0

    def read(self, ids: np.ndarray, keys: Sequence[pa.Array], newest_ms: int) -> tuple[np.ndarray, pa.Table]:
        """As `View.read_online`, for entities that may repeat. `ids` identify the `keys`.

        `newest_ms` is the time of the last event that they are for.
        """
        lifetime_s = self._lifetime_s * (_LIFETIMES_FOR_A_BACKLOG if newest_ms < self._cleared_ms - _BACKLOG_MS else 1)
        if time.monotonic() - self._cleared_at >= lifetime_s or len(self._settled.ids) > MAX_ENTITIES:
            self._clear()
        distinct, inverse = np.unique(ids, return_inverse=True)
        rows = self._settled.find(distinct)
        if not len(others := np.flatnonzero(rows < 0)):
            return self._settled.take(rows[inverse])
        if len(lacking := others[self._recent.find(distinct[others]) < 0]):
            example = np.empty(len(distinct), np.int64)
            example[inverse] = np.arange(len(ids))
            found = self._view.read_online([key.take(example[lacking]) for key in keys])
            self._recent = self._recent.plus(distinct[lacking], *found)
        self._cost += len(self._recent.ids) + len(distinct) + _SECOND_LOOK
        if self._cost > len(self._settled.ids):
            self._settle()
            return self._settled.take(self._settled.find(distinct)[inverse])
        time_ms, values = zip(
            self._settled.take(rows.clip(0)), self._recent.take(self._recent.find(distinct[others])), strict=True
        )
        places = np.arange(len(distinct))
        places[others] = len(distinct) + np.arange(len(others))
        return np.concatenate(time_ms)[places[inverse]], pa.concat_tables(values).take(places[inverse])

    def _settle(self) -> None:
        recent, real = self._recent, self._recent.ids != 0
        self._settled = self._settled.plus(recent.ids[real], *recent.take(recent.rows[real]))
        self._recent, self._cost = self._empty, 0

"""Three ways to attach a view's features to events: for a replay, for the daemon and for serving."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from featurestore.cache import OnlineCache
from featurestore.deadline import FeastDeadline
from featurestore.errors import FeastError
from featurestore.history import History
from featurestore.view import NEVER, View
from featurestore.zones import LARGEST_SHIFT_MS, require_true_times

# How far a view's history may trail its online values, beyond feast.delay.
_HISTORY_LAG_MS = 10 * 60_000
_JUST_IN_MS = 2000
HANGING_S = 20.0  # a read that takes longer counts as an outage


class Timing(NamedTuple):
    delay_ms: int = 0  # how long materializing takes
    cache_ms: int = 0  # how long online values are kept


class Lookup(Protocol):
    view: View

    def read(self, keys: Sequence[pa.Array], time_ms: np.ndarray) -> pa.Table:
        """One row of features for each event, null where the view has none."""


class OfflineLookup:
    """The values that were known `timing.delay_ms` before each event."""

    def __init__(self, view: View, timing: Timing) -> None:
        self.view = view
        self._delay_ms = timing.delay_ms
        self._history: History | None = None
        self._start_ms = 0
        self.read_at_ms = 0

    def read(self, keys: Sequence[pa.Array], time_ms: np.ndarray) -> pa.Table:
        return self.as_of(self.history(time_ms), self.view.identify(keys), time_ms)

    def as_of(self, history: History, ids: np.ndarray, time_ms: np.ndarray) -> pa.Table:
        return history.as_of(ids, time_ms - self._delay_ms, _oldest_ms(self.view, time_ms))

    def history(self, time_ms: np.ndarray) -> History:
        """A history that reaches back far enough for these events."""
        start_ms = int(_oldest_ms(self.view, time_ms).min())
        if self._history is None or start_ms < self._start_ms:
            # One TTL further back, so that events a little out of order need no second pull.
            self._start_ms = start_ms - (self.view.ttl_ms or 0)
            self.read_at_ms = _now_ms()
            self._history, _ = self.view.read_history(self._start_ms if self.view.ttl_ms else None)
        return self._history

    def forget(self) -> None:
        self._history = None


class ServingLookup:
    """The latest online values that are within their TTL."""

    def __init__(self, view: View, timing: Timing) -> None:
        self.view = view
        self._cache = OnlineCache(view, timing.cache_ms)

    def read(self, keys: Sequence[pa.Array], time_ms: np.ndarray) -> pa.Table:
        return self._read_online(self.view.identify(keys), keys, time_ms)[1]

    def _read_online(
        self, ids: np.ndarray, keys: Sequence[pa.Array], time_ms: np.ndarray
    ) -> tuple[np.ndarray, pa.Table]:
        value_ms, values = self._cache.read(ids, keys, int(time_ms.max(initial=0)))
        expired = value_ms < _oldest_ms(self.view, time_ms)
        if self.view.ttl_ms and expired.any():
            values = values.take(pa.array(np.arange(len(ids)), mask=expired))
        return value_ms, values


class TrainingLookup(ServingLookup):
    """Online values, but the history's wherever the online one is newer than the event."""

    def __init__(self, view: View, timing: Timing) -> None:
        super().__init__(view, timing)
        self._delay_ms, self._cache_ms = timing
        self._offline = OfflineLookup(view, timing)
        self._trusts_times = not view.has_local_times
        view.call = partial(FeastDeadline().call_within, HANGING_S)
        view.read_online([pa.array(["0"]) for _ in view.keys])  # fails now if the store cannot be read
        if view.is_streamed:
            history, keys = view.read_history(None)
            newest = [key[-1000:] for key in keys]
            self._check_times(newest)
            self._require_history(history, view.read_online(newest)[0])

    def read(self, keys: Sequence[pa.Array], time_ms: np.ndarray) -> pa.Table:
        ids = self.view.identify(keys)
        value_ms, values = self._read_online(ids, keys, time_ms)
        if not self._trusts_times and len(unsure := self._near_an_edge(value_ms, time_ms)):
            self._check_times([key.take(unsure) for key in keys])
        # Some online stores round their times down to the second.
        usable_ms = value_ms + 999 * (value_ms % 1000 == 0) + self._delay_ms
        if self.view.has_corrections:
            # An online value does not say when it was made, so it serves only events that are just in.
            usable_ms = np.maximum(usable_ms, _now_ms() - _JUST_IN_MS)
        newer = np.flatnonzero((usable_ms > time_ms) & (value_ms >= _oldest_ms(self.view, time_ms)))
        if not len(newer):
            return values
        history = self._history_with(value_ms[newer], time_ms[newer])
        older = self._offline.as_of(history, ids[newer], time_ms[newer])
        rows = np.arange(len(ids))
        rows[newer] = len(ids) + np.arange(len(newer))
        return pa.concat_tables([values, older]).take(rows)

    def _near_an_edge(self, value_ms: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
        """The events for which a time from another zone could let a value in that is too new, or keep one out."""
        age_ms = time_ms - value_ms.clip(0)
        near = age_ms < self._delay_ms + LARGEST_SHIFT_MS
        return np.flatnonzero(near | (abs(age_ms - (self.view.ttl_ms or 0)) < LARGEST_SHIFT_MS))

    def _check_times(self, keys: Sequence[pa.Array]) -> None:
        if not self._trusts_times:
            require_true_times(self.view, keys)
            self._trusts_times = True

    def _history_with(self, value_ms: np.ndarray, time_ms: np.ndarray) -> History:
        """The history, pulled again if online values were written since, though not more often than the cache."""
        history = self._offline.history(time_ms)
        outdated = history.last_ms is None or value_ms.max() > history.last_ms
        if outdated and (_now_ms() >= self._offline.read_at_ms + self._cache_ms or self._lacks(history, value_ms)):
            self._offline.forget()
            history = self._offline.history(time_ms)
        self._require_history(history, value_ms)
        return history

    def _lacks(self, history: History, value_ms: np.ndarray) -> bool:
        if history.last_ms is None:
            return True
        return bool((value_ms > history.last_ms + self._delay_ms + _HISTORY_LAG_MS).any())

    def _require_history(self, history: History, value_ms: np.ndarray) -> None:
        if self._lacks(history, value_ms):
            raise FeastError(
                f"Feast view {self.view.name!r} is written online but keeps no history of it, so a value "
                "pushed after a click would give the label away; log its features in the impression, "
                "or push them to the offline store too"
            )


def _oldest_ms(view: View, time_ms: np.ndarray) -> np.ndarray:
    return time_ms - view.ttl_ms if view.ttl_ms else np.full(len(time_ms), NEVER + 1)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000

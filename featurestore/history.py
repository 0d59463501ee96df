"""The values of one view over time, and the as-of join."""

import numpy as np
import pyarrow as pa
from numba import njit


class History:
    """Row i of `values` describes entity `ids[i]` at `time_ms[i]`, and was known from `known_ms[i]` on."""

    def __init__(self, ids: np.ndarray, time_ms: np.ndarray, known_ms: np.ndarray, values: pa.Table) -> None:
        self.time_ms = time_ms
        self.values = values.combine_chunks()
        usable_ms = np.maximum(time_ms, known_ms)
        order = np.lexsort((known_ms, usable_ms, ids))
        self._ids, self._usable_ms = ids[order], usable_ms[order]
        self._newest = _newest_so_far(order, self._ids, time_ms)
        # Ids are hashes, so their top bits lead to within a row or two of each.
        self._shift = 64 - max(len(ids).bit_length() - 1, 1)
        self._starts = np.append(
            0, np.bincount(_slot(self._ids, self._shift), minlength=1 << 64 - self._shift).cumsum()
        )

    @property
    def last_ms(self) -> int | None:
        return int(self.time_ms.max()) if len(self.time_ms) else None

    def as_of(self, ids: np.ndarray, at_ms: np.ndarray, oldest_ms: np.ndarray) -> pa.Table:
        """For each id, the newest values known at `at_ms`. Null if there are none from `oldest_ms` on."""
        slots = _slot(ids, self._shift)
        bounds = self._starts[slots], self._starts[slots + 1]
        rows = _as_of(self._ids, self._usable_ms, self._newest, self.time_ms, ids, *bounds, at_ms, oldest_ms)
        return self.values.take(pa.array(rows, mask=rows < 0))


def _slot(ids: np.ndarray, shift: int) -> np.ndarray:
    return (ids >> shift) + (1 << 63 - shift)


@njit(cache=True, nogil=True)
def _newest_so_far(order: np.ndarray, ids: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
    # A late correction of an old row must not displace a newer row.
    newest = order.copy()
    for i in range(1, len(order)):
        if ids[i] == ids[i - 1] and time_ms[newest[i - 1]] > time_ms[order[i]]:
            newest[i] = newest[i - 1]
    return newest


@njit(cache=True, nogil=True)
def _as_of(
    ids: np.ndarray,
    usable_ms: np.ndarray,
    newest: np.ndarray,
    time_ms: np.ndarray,
    wanted: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    at_ms: np.ndarray,
    oldest_ms: np.ndarray,
) -> np.ndarray:
    rows = np.full(len(wanted), -1)
    for i, wanted_id in enumerate(wanted):
        low, high = lows[i], highs[i]
        while low < high:
            middle = (low + high) // 2
            before = (ids[middle] < wanted_id) | ((ids[middle] == wanted_id) & (usable_ms[middle] <= at_ms[i]))
            low, high = (middle + 1, high) if before else (low, middle)
        if low and wanted_id and ids[low - 1] == wanted_id and time_ms[newest[low - 1]] >= oldest_ms[i]:
            rows[i] = newest[low - 1]
    return rows

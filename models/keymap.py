"""A growing hash map from 64-bit keys to integers, worked on in arrays."""

import numpy as np

from models.jit import inlined, kernel, unsigned
from models.vectors import prefetch

ABSENT = -1
_MAX_LOAD = 0.7
_AHEAD = 96  # keys whose slots are being fetched from memory
_ROUND = 1024  # keys


class KeyMap:
    """Linear probing over `slots`, int64 [capacity, 2], which holds (key, value). Keys are hashes already."""

    def __init__(self) -> None:
        self.slots = np.zeros((1024, 2), np.int64)
        self.size = 0

    def get(self, keys: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Each key's value, or ABSENT."""
        values = np.empty(len(keys), np.int64) if out is None else out
        _get_all(self.slots, keys, values)
        return values

    def put(self, keys: np.ndarray, values: np.ndarray) -> None:
        self.reserve(len(keys))
        self.size += _put_all(self.slots, keys, values)

    def remove(self, keys: np.ndarray) -> None:
        self.size -= _remove_all(self.slots, keys)

    def reserve(self, extra: int) -> None:
        """Make room for `extra` more keys."""
        capacity = len(self.slots)
        while self.size + extra > capacity * _MAX_LOAD:
            capacity = capacity * 3 // 2  # doubling would leave up to two thirds of the slots empty
        if capacity > len(self.slots):
            old, self.slots = self.slots, np.zeros((capacity, 2), np.int64)
            _move_all(old, self.slots)


@inlined
def _home(slots: np.ndarray, key: int) -> int:
    """The first slot to try, by the key's low half."""
    return np.int64(unsigned(key & 0xFFFFFFFF) * unsigned(len(slots)) >> unsigned(32))  # type: ignore[return-value]


@inlined
def _wrapped(slots: np.ndarray, slot: int) -> int:
    return slot - len(slots) * (slot >= len(slots))


@inlined
def find_slot(slots: np.ndarray, key: int) -> int:
    """The slot that holds `key`, or the empty one where it would go."""
    slot = _home(slots, key)
    while slots[slot, 0] != key and slots[slot, 0] != 0:
        slot = _wrapped(slots, slot + 1)
    return slot


@kernel
def _get_all(slots: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    # How far a key lies from its first slot cannot be predicted. So each round looks at one more slot for all the
    # keys that are still open, without a branch.
    still_open = np.empty(_ROUND, np.int64)
    for first in range(0, len(keys), _ROUND):
        count = step = 0
        for i in range(first, min(first + _ROUND, len(keys))):
            prefetch(slots, 2 * _home(slots, keys[unsigned(min(i + _AHEAD, len(keys) - 1))]))
            still_open[unsigned(count)] = i
            count += _look(slots, keys, values, i, 0)
        while count:
            step, before, count = step + 1, count, 0
            for j in range(before):
                still_open[unsigned(count)] = i = still_open[unsigned(j)]
                count += _look(slots, keys, values, i, step)


@inlined
def _look(slots: np.ndarray, keys: np.ndarray, values: np.ndarray, i: int, step: int) -> bool:
    """Must the search go on?"""
    key = keys[unsigned(i)]
    slot = unsigned(_wrapped(slots, _home(slots, key) + step))
    found = slots[slot, 0]
    values[unsigned(i)] = slots[slot, 1] | -np.int64(found == 0)
    return (found != key) & (found != 0)


@kernel
def _put_all(slots: np.ndarray, keys: np.ndarray, values: np.ndarray) -> int:
    added = 0
    for i in range(len(keys)):
        prefetch(slots, 2 * _home(slots, keys[min(i + _AHEAD, len(keys) - 1)]))
        slot = find_slot(slots, keys[i])
        added += slots[slot, 0] == 0
        slots[slot, 0], slots[slot, 1] = keys[i], values[i]
    return added


@kernel
def _move_all(old: np.ndarray, slots: np.ndarray) -> None:
    for i in range(len(old)):
        if old[i, 0]:
            slot = find_slot(slots, old[i, 0])
            slots[slot, 0], slots[slot, 1] = old[i, 0], old[i, 1]


@kernel
def _remove_all(slots: np.ndarray, keys: np.ndarray) -> int:
    removed = 0
    for key in keys:
        hole = find_slot(slots, key)
        if slots[hole, 0] == 0:
            continue
        removed += 1
        # Later keys of the run move back into the hole, so no tombstones pile up.
        slot = _wrapped(slots, hole + 1)
        while slots[slot, 0]:
            if (slot - _home(slots, slots[slot, 0])) % len(slots) >= (slot - hole) % len(slots):
                slots[hole, 0], slots[hole, 1] = slots[slot, 0], slots[slot, 1]
                hole = slot
            slot = _wrapped(slots, slot + 1)
        slots[hole, 0] = 0
    return removed

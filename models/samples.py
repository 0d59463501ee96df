"""Rows of features as keys, in the ragged layout that all kernels share."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from models.hashing import mix
from models.jit import kernel

MAX_CROSS_LENGTH = 10_000


class Samples:
    """Each (row, field) is a bag of keys: empty when missing, of several keys when multi-valued.

    keys: int64 [sum of lengths], row by row and field by field. lengths: uint16 [rows, fields].
    Neither array is ever changed, so samples can be shared between threads.
    """

    def __init__(self, keys: np.ndarray, lengths: np.ndarray) -> None:
        self.keys = keys
        self.lengths = lengths

    @classmethod
    def empty(cls, rows: int, fields: int) -> "Samples":
        return cls(np.empty(0, np.int64), np.zeros((rows, fields), np.uint16))

    @classmethod
    def from_matrix(cls, keys: np.ndarray) -> "Samples":
        """From int64 [rows, fields], where 0 is missing."""
        present = keys != 0
        return cls(keys[present], present.astype(np.uint16))

    @classmethod
    def from_columns(cls, columns: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Samples":
        """From (keys, lengths [rows]) for each field."""
        keys, lengths = zip(*columns, strict=True)
        cursors = np.cumsum([0, *map(len, keys[:-1])])
        return cls(*_interleave(np.concatenate(keys), np.stack(lengths).astype(np.uint16), cursors))

    @classmethod
    def concat(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(np.concatenate([p.keys for p in parts]), np.concatenate([p.lengths for p in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def fields(self) -> int:
        return self.lengths.shape[1]

    @cached_property
    def row_starts(self) -> np.ndarray:
        """int64 [rows + 1]: where each row begins in `keys`."""
        return _row_starts(self.lengths)

    def bag_starts(self) -> np.ndarray:
        """int32 [rows * fields + 1]: where each bag begins in `keys`."""
        return _bag_starts(self.lengths.reshape(-1))

    def __getitem__(self, index: slice | np.ndarray) -> "Samples":
        """Rows by a slice (a view) or by an array of positions (a copy)."""
        if isinstance(index, slice):
            start, stop, _ = index.indices(len(self))
            return Samples(self.keys[self.row_starts[start] : self.row_starts[stop]], self.lengths[index])
        return Samples(_take(self.keys, self.row_starts, index), self.lengths.take(index, axis=0))

    def beside(self, other: "Samples") -> "Samples":
        """These fields, then those of `other`."""
        keys = _beside(self.keys, self.row_starts, other.keys, other.row_starts)
        return Samples(keys, np.hstack([self.lengths, other.lengths]))

    def combine(self, pairs: np.ndarray) -> "Samples":
        """One new field for each line of int64 [new fields, 2].

        (a, b) is the cross product of two fields, (a, -1) a copy of one, and (-1, -1) an empty field.
        """
        return Samples(*_combine(self.keys, self.lengths, pairs))

    def ids(self, field: int) -> np.ndarray:
        """int64 [rows]: the key of a field that has at most one, or 0."""
        return _first_keys(self.keys, self.row_starts, self.lengths, field)

    def split_numbers(self, fields: Sequence[int]) -> tuple["Samples", np.ndarray]:
        """Undo `number_keys` in these fields: samples with one key for each, and float32 [rows, fields]."""
        if not (fields and len(self)):
            return self, np.empty((len(self), len(fields)), np.float32)
        keys, bits = _split_numbers(self.keys, self.bag_starts(), np.array(fields), self.fields)
        return Samples(keys, self.lengths), bits.view(np.float32)

    def fingerprints(self) -> np.ndarray:
        """int64 [rows]: a hash of each row's content."""
        return _fingerprints(self.keys, self.row_starts)


def number_keys(salt: int, numbers: np.ndarray) -> np.ndarray:
    """Keys for a scaled field. Each carries its float32 in its low half, so samples need no second array."""
    return salt >> 32 << 32 | numbers.view(np.uint32).astype(np.int64)


@kernel
def _row_starts(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    for row in range(len(lengths)):
        total = 0
        for field in range(lengths.shape[1]):
            total += lengths[row, field]
        starts[row + 1] = starts[row] + total
    return starts


@kernel
def _bag_starts(lengths: np.ndarray) -> np.ndarray:
    starts = np.empty(len(lengths) + 1, np.int32)
    total = 0
    for bag in range(len(lengths)):
        starts[bag] = total
        total += lengths[bag]
    starts[-1] = total
    return starts


@kernel
def _copy(source: np.ndarray, start: int, stop: int, target: np.ndarray, at: int) -> int:
    for i in range(stop - start):
        target[np.uint64(at + i)] = source[np.uint64(start + i)]
    return at + stop - start


@kernel
def _interleave(keys: np.ndarray, lengths: np.ndarray, cursors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fields, rows = lengths.shape
    by_row, row_lengths = np.empty_like(keys), np.empty((rows, fields), np.uint16)
    at = 0
    for row in range(rows):
        for field in range(fields):
            row_lengths[row, field] = lengths[field, row]
            for _ in range(lengths[field, row]):
                by_row[at] = keys[cursors[field]]
                cursors[field] += 1
                at += 1
    return by_row, row_lengths


@kernel
def _take(keys: np.ndarray, starts: np.ndarray, index: np.ndarray) -> np.ndarray:
    total = 0
    for row in index:
        total += starts[row + 1] - starts[row]
    taken, at = np.empty(total, np.int64), 0
    for row in index:
        at = _copy(keys, starts[row], starts[row + 1], taken, at)
    return taken


@kernel
def _beside(left: np.ndarray, left_starts: np.ndarray, right: np.ndarray, starts: np.ndarray) -> np.ndarray:
    keys, at = np.empty(len(left) + len(right), np.int64), 0
    for row in range(len(starts) - 1):
        at = _copy(left, left_starts[row], left_starts[row + 1], keys, at)
        at = _copy(right, starts[row], starts[row + 1], keys, at)
    return keys


@kernel
def _combine(keys: np.ndarray, lengths: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, fields = lengths.shape
    new_lengths = np.zeros((rows, len(pairs)), np.uint16)
    total = 0
    for row in range(rows):
        for new in range(len(pairs)):
            a, b = pairs[new, 0], pairs[new, 1]
            if a >= 0:
                count = int(lengths[row, a]) * (int(lengths[row, b]) if b >= 0 else 1)
                new_lengths[row, new] = min(count, MAX_CROSS_LENGTH)
                total += new_lengths[row, new]
    combined, starts = np.empty(total, np.int64), np.empty(fields, np.int64)
    at = cursor = 0
    for row in range(rows):
        for field in range(fields):
            starts[field] = cursor
            cursor += lengths[row, field]
        for new in range(len(pairs)):
            a, b = pairs[new, 0], pairs[new, 1]
            for i in range(new_lengths[row, new]):
                if b < 0:
                    combined[at] = keys[starts[a] + i]
                else:
                    width = lengths[row, b]
                    combined[at] = mix(keys[starts[a] + i // width], keys[starts[b] + i % width])
                at += 1
    return combined, new_lengths


@kernel
def _split_numbers(
    keys: np.ndarray, starts: np.ndarray, scaled: np.ndarray, fields: int
) -> tuple[np.ndarray, np.ndarray]:
    plain, bits = keys.copy(), np.zeros(((len(starts) - 1) // fields, len(scaled)), np.int32)
    for row in range(len(bits)):
        for i, field in enumerate(scaled):
            at = starts[row * fields + field]
            if at < starts[row * fields + field + 1]:
                plain[at], bits[row, i] = mix(0, keys[at] >> 32), keys[at]
    return plain, bits


@kernel
def _first_keys(keys: np.ndarray, starts: np.ndarray, lengths: np.ndarray, field: int) -> np.ndarray:
    found = np.zeros(len(lengths), np.int64)
    for row in range(len(found)):
        if lengths[row, field]:
            at = starts[row]
            for before in range(field):
                at += lengths[row, before]
            found[row] = keys[at]
    return found


@kernel
def _fingerprints(keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    # A sum does not depend on the order of the fields, which a config may change.
    sums = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(sums)):
        for i in range(starts[row], starts[row + 1]):
            sums[row] += keys[i]
    return sums

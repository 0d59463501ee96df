"""The workers that share a job. Importing this does not import torch."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class Group:
    """As it stands, a group of one. `models.torch_group` has the same for more.

    Every worker must make the same calls in the same order. Values are JSON, with numpy arrays anywhere in it.
    """

    rank, size = 0, 1
    token = ""  # the same for all workers, and new at each start

    def exchange(self, parts: Sequence[T]) -> list[T]:
        """Part i goes to worker i. Returns what each has sent here."""
        return list(parts)

    def numbers(self, *values: float) -> np.ndarray:
        """Every worker's: [workers, values], of int64 unless a value is a float."""
        return np.array([values])

    def total(self, count: int) -> int:
        return count if self.size == 1 else int(self.numbers(int(count)).sum())

    def gather(self, value: T) -> list[T]:
        return self.exchange([value] * self.size)

    def first(self, value: T) -> T:
        """Worker 0's."""
        return self.gather(None if self.rank else value)[0]  # type: ignore[return-value]

    def collect(self, value: T) -> list[T]:
        """Every worker's for worker 0, and nothing for the others."""
        parts: list[Any] = self.exchange([value, *[None] * (self.size - 1)])
        return [] if self.rank else parts

    def owners(self, keys: np.ndarray) -> np.ndarray:
        """By a key's high bits. Its low ones place it in a worker's map."""
        return ((keys.view(np.uint64) >> np.uint64(40)) * np.uint64(self.size) >> np.uint64(24)).astype(np.int16)

    def owns(self, keys: np.ndarray) -> np.ndarray:
        return self.owners(keys) == self.rank

    def shares(self, keys: np.ndarray) -> list[Any]:
        """For each worker, an index of the keys that it owns."""
        if self.size == 1:
            return [slice(None)]
        owners = self.owners(keys)
        return np.split(owners.argsort(kind="stable"), np.bincount(owners, minlength=self.size).cumsum()[:-1])

    def to_owners(self, keys: np.ndarray, *columns: np.ndarray) -> Sequence[np.ndarray]:
        """The keys that this worker owns out of everyone's, and their columns."""
        if self.size == 1:
            return keys, *columns
        return side_by_side(self.exchange([[each[rows] for each in (keys, *columns)] for rows in self.shares(keys)]))

    def pooled(self, order: np.ndarray, *columns: np.ndarray) -> Sequence[np.ndarray]:
        """Everyone's rows, sorted by the first column as each worker's own are."""
        if self.size == 1:
            return order, *columns
        everything = side_by_side(self.gather([order, *columns]))
        rows = everything[0].argsort(kind="stable")
        return [column[rows] for column in everything]


def side_by_side(parts: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Each part has the same columns. Returns the whole columns."""
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


ALONE = Group()

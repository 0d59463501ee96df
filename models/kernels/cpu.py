"""Lookup and sparse update in numba. Unsigned indices spare the test for negative ones, so loops vectorize."""

import numpy as np
from numba import uint64
from torch import Tensor

from models.jit import float_kernel
from models.kernels import Adagrad


def gather(table: Tensor, rows: Tensor, starts: Tensor, embeddings: Tensor, weights: Tensor) -> None:
    _gather(table.numpy(), rows.numpy(), starts.numpy(), embeddings.numpy(), weights.numpy())


class Updater:
    """Sums the gradients of each distinct row of a batch, then steps that row once."""

    def __init__(self, adagrad: Adagrad) -> None:
        self._adagrad = np.array(adagrad, np.float32)
        self._groups = np.empty(0, np.int32)  # for each row, its place in `sums` during a step, else -1
        self._distinct = np.empty(0, np.int32)
        self._sums = np.empty((0, 0), np.float32)

    def __call__(
        self,
        table: Tensor,
        squares: Tensor,
        rows: Tensor,
        starts: Tensor,
        embeddings: Tensor,
        weights: Tensor,
    ) -> None:
        """`embeddings` and `weights` are the gradients of what `gather` gave."""
        bounds = starts.numpy()
        cells = bounds[-1] - bounds[0]
        if len(self._groups) != len(table):
            self._groups = np.full(len(table), -1, np.int32)
        if cells > len(self._distinct):
            self._distinct = np.empty(2 * cells, np.int32)
            self._sums = np.empty((2 * cells, table.shape[1]), np.float32)
        scratch = self._groups, self._distinct, self._sums
        count = _sum_by_row(rows.numpy(), bounds, embeddings.numpy(), weights.numpy(), *scratch)
        _step_rows(table.numpy(), squares.numpy(), count, self._adagrad, *scratch)


@float_kernel
def _gather(
    table: np.ndarray, rows: np.ndarray, starts: np.ndarray, embeddings: np.ndarray, weights: np.ndarray
) -> None:
    batch, fields, dim = embeddings.shape
    bag = 0
    for i in range(batch):
        for field in range(weights.shape[1]):
            start, stop = starts[bag], starts[bag + 1]
            bag += 1
            width = dim if field < fields else 0
            if stop - start == 1 and rows[start] >= 0:
                row = uint64(rows[start])
                for k in range(width):
                    embeddings[i, field, k] = table[row, k]
                weights[i, field] = table[row, dim]
                continue
            for k in range(width):
                embeddings[i, field, k] = 0
            weights[i, field] = 0
            share = np.float32(1) / np.float32(stop - start)
            for cell in range(start, stop):
                if rows[cell] >= 0:
                    row = uint64(rows[cell])
                    for k in range(width):
                        embeddings[i, field, k] += share * table[row, k]
                    weights[i, field] += share * table[row, dim]


@float_kernel
def _sum_by_row(
    rows: np.ndarray,
    starts: np.ndarray,
    embeddings: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    distinct: np.ndarray,
    sums: np.ndarray,
) -> int:
    batch, fields, dim = embeddings.shape
    count = 0
    for cell in range(starts[0], starts[-1]):
        row = rows[cell]
        if row >= 0 and groups[row] < 0:
            groups[row], distinct[count] = count, row
            count += 1
    sums[:count] = 0
    bag = 0
    for i in range(batch):
        for field in range(weights.shape[1]):
            start, stop = starts[bag], starts[bag + 1]
            bag += 1
            width = dim if field < fields else 0
            share = np.float32(1) / np.float32(stop - start)
            for cell in range(start, stop):
                if rows[cell] >= 0:
                    group = uint64(groups[uint64(rows[cell])])
                    for k in range(width):
                        sums[group, k] += share * embeddings[i, field, k]
                    sums[group, dim] += share * weights[i, field]
    return count


@float_kernel
def _step_rows(
    table: np.ndarray,
    squares: np.ndarray,
    count: int,
    adagrad: np.ndarray,
    groups: np.ndarray,
    distinct: np.ndarray,
    sums: np.ndarray,
) -> None:
    embedding_rate, weight_rate, l1, embedding_start, weight_start, embedding_cap, weight_cap = adagrad
    dim = table.shape[1] - 1
    for group in range(count):
        row = uint64(distinct[group])
        groups[row] = -1
        total = np.float32(0)
        for k in range(dim):
            total += sums[group, k] * sums[group, k]
        # The cap applies to the past alone, so one step never exceeds the rate.
        squares[row, 0] = min(squares[row, 0], embedding_cap) + total / np.float32(dim)
        step = embedding_rate / np.sqrt(embedding_start + squares[row, 0])
        for k in range(dim):
            table[row, k] -= step * sums[group, k]
        gradient = sums[group, dim]
        squares[row, 1] = min(squares[row, 1], weight_cap) + gradient * gradient
        step = weight_rate / np.sqrt(weight_start + squares[row, 1])
        pending = gradient + squares[row, 2]
        pull = pending - table[row, dim] / step
        squares[row, 2] = min(max(pull, -l1), l1)
        table[row, dim] = 0 if abs(pull) < l1 else table[row, dim] - step * (pending - squares[row, 2])

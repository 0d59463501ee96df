"""Lookup, pairwise products and the sparse update in numba. Unsigned indices spare a test for negative ones."""

import numpy as np
import torch
from torch import Tensor

from models.jit import float_kernel, inlined, unsigned
from models.kernels import Adagrad
from models.vectors import add_product, add_scaled, lanes, prefetch, set_scaled, sum_of_squares

_AHEAD = 16  # rows that are being fetched from memory
_ONE = np.float32(1)


def gather(table: Tensor, rows: Tensor, starts: Tensor, embeddings: Tensor, weights: Tensor) -> None:
    _gather(
        lanes(embeddings.shape[2]),
        table.numpy(),
        rows.numpy(),
        starts.numpy(),
        embeddings.numpy(),
        weights.numpy(),
    )


def pool_pairs(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """sum_{i<j} v_i * v_j and sum_i v_i, both [batch, dim]."""
    pairs, totals = _pool_pairs(lanes(embeddings.shape[2]), embeddings.numpy())
    return torch.from_numpy(pairs), torch.from_numpy(totals)


def pairs_gradient(embeddings: Tensor, totals: Tensor, gradient: Tensor) -> Tensor:
    """gradient * (totals - v_i), [batch, fields, dim]."""
    result = torch.empty_like(embeddings)
    _pairs_gradient(lanes(embeddings.shape[2]), embeddings.numpy(), totals.numpy(), gradient.numpy(), result.numpy())
    return result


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
        width, sums = lanes(embeddings.shape[2]), self._sums
        cell_groups, count = _group(rows.numpy()[bounds[0] : bounds[-1]], self._groups, self._distinct)
        sums[:count] = 0
        _sum_by_row(width, cell_groups, bounds, embeddings.numpy(), weights.numpy(), sums)
        _step_rows(width, table.numpy(), squares.numpy(), self._adagrad, self._distinct[:count], self._groups, sums)


@inlined
def _share(length: int) -> np.float32:
    return _ONE if length <= 1 else _ONE / np.float32(length)


@inlined
def _prefetch_row(table: np.ndarray, row: int) -> None:
    prefetch(table, row * table.shape[1])
    prefetch(table, (row + 1) * table.shape[1] - 1)


@float_kernel
def _gather(
    width: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    embeddings: np.ndarray,
    weights: np.ndarray,
) -> None:
    batch, fields, dim = embeddings.shape
    zeros, bag = np.zeros(dim, np.float32), 0
    for i in range(batch):
        for field in range(weights.shape[1]):
            start, stop = starts[unsigned(bag)], starts[unsigned(bag + 1)]
            bag += 1
            at, share, weight = (i * fields + field) * dim, _share(stop - start), np.float32(0)
            if field < fields:
                set_scaled(width, embeddings, at, zeros, 0, _ONE)
            for cell in range(start, stop):
                _prefetch_row(table, rows[unsigned(min(cell + _AHEAD, len(rows) - 1))])
                row = rows[unsigned(cell)]
                if row >= 0:
                    weight += table[unsigned(row), unsigned(dim)]
                    if field < fields:
                        add_scaled(width, embeddings, at, table, row * (dim + 1), share)
            weights[i, field] = weight * share


@float_kernel
def _pool_pairs(width: np.ndarray, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    batch, fields, dim = embeddings.shape
    pairs, totals = np.zeros((batch, dim), np.float32), np.zeros((batch, dim), np.float32)
    for i in range(batch):
        for bag in range(i * fields, (i + 1) * fields):
            # Each field pairs with the sum of those before it.
            add_product(width, pairs, i * dim, totals, i * dim, embeddings, bag * dim)
            add_scaled(width, totals, i * dim, embeddings, bag * dim, _ONE)
    return pairs, totals


@float_kernel
def _pairs_gradient(
    width: np.ndarray, embeddings: np.ndarray, totals: np.ndarray, gradient: np.ndarray, result: np.ndarray
) -> None:
    batch, fields, dim = embeddings.shape
    common, negated = totals * gradient, -gradient
    for i in range(batch):
        for bag in range(i * fields, (i + 1) * fields):
            set_scaled(width, result, bag * dim, common, i * dim, _ONE)
            add_product(width, result, bag * dim, negated, i * dim, embeddings, bag * dim)


@float_kernel
def _group(rows: np.ndarray, groups: np.ndarray, distinct: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the distinct rows in the order that they appear. Returns each cell's number, and their count."""
    cell_groups, count = np.full(len(rows), -1, np.int32), 0
    for cell, row in enumerate(rows):
        prefetch(groups, rows[unsigned(min(cell + 2 * _AHEAD, len(rows) - 1))])
        if row >= 0:
            # Without a branch on whether the row is new, which could not be predicted.
            group = groups[unsigned(row)]
            groups[unsigned(row)] = cell_groups[cell] = max(group, count * (group < 0))
            distinct[unsigned(count)] = row
            count += group < 0
    return cell_groups, count


@float_kernel
def _sum_by_row(
    width: np.ndarray,
    cell_groups: np.ndarray,
    starts: np.ndarray,
    embeddings: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    batch, fields, dim = embeddings.shape
    first, bag = starts[0], 0
    for i in range(batch):
        for field in range(weights.shape[1]):
            start, stop = starts[unsigned(bag)] - first, starts[unsigned(bag + 1)] - first
            bag += 1
            share = _share(stop - start)
            for cell in range(start, stop):
                _prefetch_row(sums, cell_groups[unsigned(min(cell + _AHEAD, len(cell_groups) - 1))])
                group = cell_groups[unsigned(cell)]
                if group >= 0:
                    sums[unsigned(group), unsigned(dim)] += share * weights[i, field]
                    if field < fields:
                        add_scaled(width, sums, group * (dim + 1), embeddings, (i * fields + field) * dim, share)


@float_kernel
def _step_rows(
    width: np.ndarray,
    table: np.ndarray,
    squares: np.ndarray,
    adagrad: np.ndarray,
    distinct: np.ndarray,
    groups: np.ndarray,
    sums: np.ndarray,
) -> None:
    embedding_rate, weight_rate, l1, embedding_start, weight_start = adagrad
    dim = table.shape[1] - 1
    for group in range(len(distinct)):
        ahead, row = distinct[min(group + _AHEAD, len(distinct) - 1)], unsigned(distinct[group])
        _prefetch_row(table, ahead)
        _prefetch_row(squares, ahead)
        groups[row] = -1
        total = sum_of_squares(width, sums, group * (dim + 1))
        squares[row, 0] += total / np.float32(dim)
        step = embedding_rate / np.sqrt(embedding_start + squares[row, 0])
        add_scaled(width, table, distinct[group] * (dim + 1), sums, group * (dim + 1), -step)
        gradient = sums[group, dim]
        squares[row, 1] += gradient * gradient
        step = weight_rate / np.sqrt(weight_start + squares[row, 1])
        pending = gradient + squares[row, 2]
        pull = pending - table[row, dim] / step
        squares[row, 2] = min(max(pull, -l1), l1)
        table[row, dim] = 0 if abs(pull) < l1 else table[row, dim] - step * (pending - squares[row, 2])

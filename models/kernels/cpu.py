"""Lookup, pairwise products and the sparse update in numba. Unsigned indices spare a test for negative ones."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.jit import float_kernel, inlined, unsigned
from models.kernels import Adagrad
from models.vectors import Lanes, lanes, load, prefetch, store, total, zeros

_AHEAD = 64  # rows that are being fetched from memory
_ONE = np.float32(1)


class FmTerm(NamedTuple):
    """sum_i w_i + sum_{i<j} <v_i, v_j>, or the gradient by it: [batch]. Beside it, sum_i v_i: [batch, dim]."""

    values: np.ndarray
    totals: np.ndarray


_NO_FM = FmTerm(np.empty(0, np.float32), np.empty((0, 0), np.float32))


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def gather(table: Tensor, rows: Tensor, starts: Tensor, embeddings: Tensor, weights: Tensor) -> FmTerm:
    """For a network that needs only the FM term of them, `embeddings` or `weights` may have no fields.

    The embeddings may be bfloat16.
    """
    arrays = table.numpy(), rows.numpy(), starts.numpy(), _array(embeddings), weights.numpy()
    return FmTerm(*_gather(lanes(embeddings.shape[2]), *arrays))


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
        self._sums = self._slopes = np.empty((0, 0), np.float32)

    def __call__(
        self,
        table: Tensor,
        squares: Tensor,
        rows: Tensor,
        starts: Tensor,
        embeddings: Tensor,
        weights: Tensor,
        fm: FmTerm | None = None,
    ) -> None:
        """The last three are the gradients of what `gather` gave."""
        bounds = starts.numpy()
        cells = bounds[-1] - bounds[0]
        if len(self._groups) != len(table):
            self._groups = np.full(len(table), -1, np.int32)
        if cells > len(self._distinct):
            self._distinct = np.empty(2 * cells, np.int32)
            self._sums = torch.empty(2 * cells, embeddings.shape[2]).numpy()  # torch aligns it with the cache's lines
            self._slopes = np.empty((2 * cells, 2), np.float32)
        width, sums, slopes = lanes(embeddings.shape[2]), self._sums, self._slopes
        cell_groups, count = _group(rows.numpy()[bounds[0] : bounds[-1]], self._groups, self._distinct)
        sums[:count] = slopes[:count] = 0
        bags = table.numpy(), rows.numpy(), bounds, cell_groups
        _sum_by_row(width, *bags, _array(embeddings), weights.numpy(), *(fm or _NO_FM), sums, slopes)
        _step_rows(
            width, table.numpy(), squares.numpy(), self._adagrad, self._distinct[:count], self._groups, sums, slopes
        )


@inlined
def _share(length: int) -> np.float32:
    return _ONE if length <= 1 else _ONE / np.float32(length)


@inlined
def _prefetch_row(table: np.ndarray, row: int) -> None:
    prefetch(table, row * table.shape[1])
    prefetch(table, (row + 1) * table.shape[1] - 1)


@inlined
def _bag(width: Lanes, table: np.ndarray, rows: np.ndarray, start: int, stop: int) -> tuple[Any, np.float32]:
    """The mean embedding and weight of the rows from `start` to `stop`."""
    dim, embedding, weight = table.shape[1] - 1, zeros(width), np.float32(0)
    for cell in range(start, stop):
        _prefetch_row(table, rows[unsigned(min(cell + _AHEAD, len(rows) - 1))])
        row = rows[unsigned(cell)]
        if row >= 0:
            embedding = embedding + load(width, table, row * (dim + 1))
            weight += table[unsigned(row), unsigned(dim)]
    if stop - start > 1:
        return embedding * _share(stop - start), weight * _share(stop - start)
    return embedding, weight


@float_kernel
def _gather(
    width: Lanes, table: np.ndarray, rows: np.ndarray, starts: np.ndarray, embeddings: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    batch, fields, dim = embeddings.shape
    terms, totals, bags = np.empty(batch, np.float32), np.empty((batch, dim), np.float32), (len(starts) - 1) // batch
    for i in range(batch):
        pairs, so_far, first_order = zeros(width), zeros(width), np.float32(0)
        for field in range(bags):
            bag = i * bags + field
            embedding, weight = _bag(width, table, rows, starts[unsigned(bag)], starts[unsigned(bag + 1)])
            pairs, so_far, first_order = pairs + so_far * embedding, so_far + embedding, first_order + weight
            if field < fields:
                store(embeddings, (i * fields + field) * dim, embedding)
            if weights.shape[1]:
                weights[i, field] = weight
        terms[i] = first_order + total(pairs)
        store(totals, i * dim, so_far)
    return terms, totals


@float_kernel
def _pool_pairs(width: Lanes, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    batch, fields, dim = embeddings.shape
    all_pairs, totals = np.empty((batch, dim), np.float32), np.empty((batch, dim), np.float32)
    for i in range(batch):
        pairs, so_far = zeros(width), zeros(width)
        for bag in range(i * fields, (i + 1) * fields):
            embedding = load(width, embeddings, bag * dim)
            pairs, so_far = pairs + so_far * embedding, so_far + embedding  # each field with those before it
        store(all_pairs, i * dim, pairs)
        store(totals, i * dim, so_far)
    return all_pairs, totals


@float_kernel
def _pairs_gradient(
    width: Lanes, embeddings: np.ndarray, totals: np.ndarray, gradient: np.ndarray, result: np.ndarray
) -> None:
    batch, fields, dim = embeddings.shape
    for i in range(batch):
        everything, outer = load(width, totals, i * dim), load(width, gradient, i * dim)
        for bag in range(i * fields, (i + 1) * fields):
            store(result, bag * dim, outer * (everything - load(width, embeddings, bag * dim)))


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
    width: Lanes, table: np.ndarray, rows: np.ndarray, starts: np.ndarray, cell_groups: np.ndarray,
    embeddings: np.ndarray, weights: np.ndarray, errors: np.ndarray, totals: np.ndarray,
    sums: np.ndarray, slopes: np.ndarray,
) -> None:  # fmt: skip
    """A row's gradient is its sum less slopes[1] times the row itself, and its weight's is slopes[0].

    The FM term's gradient by v_i is totals - v_i. Where v_i is one row, this spares reading the table again.
    """
    batch, fields, dim = embeddings.shape
    first, bags, is_fused = starts[0], (len(starts) - 1) // batch, len(errors) > 0
    for i in range(batch):
        error = errors[i] if is_fused else np.float32(0)
        common = load(width, totals, i * dim) * error if is_fused else zeros(width)
        for field in range(bags):
            start, stop = starts[unsigned(i * bags + field)], starts[unsigned(i * bags + field + 1)]
            gradient = common + load(width, embeddings, (i * fields + field) * dim) if field < fields else common
            slope, own = error if is_fused else weights[i, field], error
            if stop - start > 1:
                if is_fused:
                    gradient = gradient - _bag(width, table, rows, start, stop)[0] * error
                gradient, slope, own = gradient * _share(stop - start), slope * _share(stop - start), np.float32(0)
            for cell in range(start - first, stop - first):
                group = cell_groups[unsigned(cell)]
                if group >= 0:
                    store(sums, group * dim, load(width, sums, group * dim) + gradient)
                    slopes[unsigned(group), 0] += slope
                    slopes[unsigned(group), 1] += own


@float_kernel
def _step_rows(
    width: Lanes,
    table: np.ndarray,
    squares: np.ndarray,
    adagrad: np.ndarray,
    distinct: np.ndarray,
    groups: np.ndarray,
    sums: np.ndarray,
    slopes: np.ndarray,
) -> None:
    embedding_rate, weight_rate, l1, embedding_start, weight_start = adagrad
    dim = table.shape[1] - 1
    for group in range(len(distinct)):
        ahead, row = distinct[min(group + _AHEAD // 4, len(distinct) - 1)], unsigned(distinct[group])
        _prefetch_row(table, ahead)
        _prefetch_row(squares, ahead)
        prefetch(groups, ahead)
        groups[row] = -1
        embedding = load(width, table, distinct[group] * (dim + 1))
        summed = load(width, sums, group * dim) - embedding * slopes[group, 1]
        squares[row, 0] += total(summed * summed) / np.float32(dim)
        step = embedding_rate / np.sqrt(embedding_start + squares[row, 0])
        store(table, distinct[group] * (dim + 1), embedding - summed * step)
        gradient = slopes[group, 0]
        squares[row, 1] += gradient * gradient
        step = weight_rate / np.sqrt(weight_start + squares[row, 1])
        pending = gradient + squares[row, 2]
        pull = pending - table[row, dim] / step
        squares[row, 2] = min(max(pull, -l1), l1)
        table[row, dim] = 0 if abs(pull) < l1 else table[row, dim] - step * (pending - squares[row, 2])

"""Lookup and sparse update in Triton. Nothing here waits for the device, so it can be part of a CUDA graph."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from models.kernels import Adagrad

_BLOCK = 32


def gather(table: Tensor, rows: Tensor, starts: Tensor, embeddings: Tensor, weights: Tensor) -> None:
    grid = (triton.cdiv(weights.numel(), _BLOCK),)
    _gather[grid](table, rows, starts, embeddings, weights, *_sizes(embeddings, weights))


def pool_pairs(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """sum_{i<j} v_i * v_j and sum_i v_i, both [batch, dim]."""
    batch, fields, dim = embeddings.shape
    pairs, totals = embeddings.new_empty(2, batch, dim)
    _pool_pairs[(batch,)](
        embeddings, pairs, totals, fields, dim, *map(triton.next_power_of_2, (fields, dim)), num_warps=1
    )
    return pairs, totals


def pairs_gradient(embeddings: Tensor, totals: Tensor, gradient: Tensor) -> Tensor:
    """gradient * (totals - v_i), [batch, fields, dim]."""
    result, (_, fields, dim) = torch.empty_like(embeddings), embeddings.shape
    _pairs_gradient[(triton.cdiv(result.numel(), 1024),)](
        embeddings, totals, gradient, result, result.numel(), fields, dim, 1024
    )
    return result


def row_gradients(table: Tensor, rows: Tensor, starts: Tensor, embeddings: Tensor, weights: Tensor) -> Tensor:
    """From the gradients of what `gather` gave, that of a small table."""
    crosses, lengths = weights.shape[1] - embeddings.shape[1], starts.diff()
    by_bag = torch.cat([torch.nn.functional.pad(embeddings, (0, 0, 0, crosses)), weights[:, :, None]], dim=2)
    by_cell = (by_bag.flatten(0, 1) / lengths.clamp(min=1)[:, None]).repeat_interleave(lengths, dim=0)
    cells = rows[starts[0] : starts[-1]]
    return torch.zeros_like(table).index_add_(0, cells.clamp(min=0), by_cell * (cells >= 0)[:, None])


class Updater:
    """Sums the gradients of each distinct row of a batch, then steps that row once.

    The cells of one row race to be its owner and any may win, which groups them without a sort.
    """

    def __init__(self, adagrad: Adagrad) -> None:
        self._adagrad = adagrad
        self._owners = torch.empty(0)
        self._sums = torch.empty(0)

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
        if len(self._owners) != len(table):
            self._owners = torch.zeros(len(table), dtype=torch.int32, device=table.device)
        if len(self._sums) < len(rows):
            self._sums = torch.zeros(len(rows), table.shape[1], device=table.device)
        sizes = _sizes(embeddings, weights)
        bags, _, _, dim, padded_dim, _ = sizes
        owners, sums = self._owners, self._sums
        _claim[(triton.cdiv(len(rows), 1024),)](owners, rows, starts, bags, 1024)
        _sum_by_row[(triton.cdiv(bags, _BLOCK),)](sums, owners, rows, starts, embeddings, weights, *sizes)
        _step_rows[(triton.cdiv(len(rows), _BLOCK),)](
            table, squares, sums, owners, rows, starts, bags, *self._adagrad, dim, padded_dim, _BLOCK
        )


def _sizes(embeddings: Tensor, weights: Tensor) -> tuple[int, ...]:
    _, fields, dim = embeddings.shape
    return weights.numel(), fields, weights.shape[1], dim, triton.next_power_of_2(dim), _BLOCK


@triton.jit
def _bags(  # type: ignore[no-untyped-def]
    starts, bags, FIELDS: tl.constexpr, ALL: tl.constexpr, DIM: tl.constexpr, PAD: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """This program's bags: their numbers, starts and lengths, and their places and mask in `embeddings`."""
    bag = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    k = tl.arange(0, PAD)
    start = tl.load(starts + bag, bag < bags, 0)
    length = tl.load(starts + bag + 1, bag < bags, 0) - start
    place = (bag // ALL * FIELDS + bag % ALL).to(tl.int64)[:, None] * DIM + k[None, :]
    return bag, start, length, place, ((bag < bags) & (bag % ALL < FIELDS))[:, None] & (k < DIM)[None, :]


@triton.jit
def _gather(  # type: ignore[no-untyped-def]
    table, rows, starts, embeddings, weights, bags,
    FIELDS: tl.constexpr, ALL: tl.constexpr, DIM: tl.constexpr, PAD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    bag, start, length, place, embedded = _bags(starts, bags, FIELDS, ALL, DIM, PAD, BLOCK)
    embedding, weight = tl.zeros((BLOCK, PAD), tl.float32), tl.zeros((BLOCK,), tl.float32)
    longest, j = tl.max(length), 0
    while j < longest:
        row = tl.load(rows + start + j, j < length, -1).to(tl.int64)
        source = table + row * (DIM + 1)
        embedding += tl.load(source[:, None] + tl.arange(0, PAD)[None, :], embedded & (row >= 0)[:, None], 0.0)
        weight += tl.load(source + DIM, row >= 0, 0.0)
        j += 1
    share = 1.0 / tl.maximum(length, 1).to(tl.float32)
    tl.store(embeddings + place, embedding * share[:, None], embedded)
    tl.store(weights + bag, weight * share, bag < bags)


@triton.jit
def _pool_pairs(  # type: ignore[no-untyped-def]
    embeddings, pairs, totals, FIELDS: tl.constexpr, DIM: tl.constexpr, PAD_FIELDS: tl.constexpr, PAD: tl.constexpr
):  # fmt: skip
    i, field, k = tl.program_id(0).to(tl.int64), tl.arange(0, PAD_FIELDS)[:, None], tl.arange(0, PAD)
    vectors = tl.load(embeddings + (i * FIELDS + field) * DIM + k[None, :], (field < FIELDS) & (k < DIM)[None, :], 0.0)
    total = tl.sum(vectors, 0)
    tl.store(pairs + i * DIM + k, (total * total - tl.sum(vectors * vectors, 0)) / 2, k < DIM)
    tl.store(totals + i * DIM + k, total, k < DIM)


@triton.jit
def _pairs_gradient(  # type: ignore[no-untyped-def]
    embeddings, totals, gradient, result, size, FIELDS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr
):  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pooled, inside = at // (FIELDS * DIM) * DIM + at % DIM, at < size
    others = tl.load(totals + pooled, inside) - tl.load(embeddings + at, inside)
    tl.store(result + at, tl.load(gradient + pooled, inside) * others, inside)


@triton.jit
def _cells(rows, starts, bags, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """This program's cells and their rows, which are -1 outside the batch."""
    cell = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = (cell >= tl.load(starts)) & (cell < tl.load(starts + bags))
    return cell, tl.load(rows + cell, inside, -1).to(tl.int64)


@triton.jit
def _claim(owners, rows, starts, bags, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    cell, row = _cells(rows, starts, bags, BLOCK)
    tl.store(owners + row, cell, row >= 0)


@triton.jit
def _sum_by_row(  # type: ignore[no-untyped-def]
    sums, owners, rows, starts, embeddings, weights, bags,
    FIELDS: tl.constexpr, ALL: tl.constexpr, DIM: tl.constexpr, PAD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    bag, start, length, place, embedded = _bags(starts, bags, FIELDS, ALL, DIM, PAD, BLOCK)
    share = 1.0 / tl.maximum(length, 1).to(tl.float32)
    embedding = tl.load(embeddings + place, embedded, 0.0) * share[:, None]
    weight = tl.load(weights + bag, bag < bags, 0.0) * share
    longest, j = tl.max(length), 0
    while j < longest:
        row = tl.load(rows + start + j, j < length, -1)
        target = sums + tl.load(owners + row, row >= 0, 0).to(tl.int64) * (DIM + 1)
        mask = embedded & (row >= 0)[:, None]
        tl.atomic_add(target[:, None] + tl.arange(0, PAD)[None, :], embedding, mask, sem="relaxed")
        tl.atomic_add(target + DIM, weight, row >= 0, sem="relaxed")
        j += 1


@triton.jit
def _step_rows(  # type: ignore[no-untyped-def]
    table, squares, sums, owners, rows, starts, bags,
    embedding_rate, weight_rate, l1, embedding_start, weight_start,
    DIM: tl.constexpr, PAD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    cell, row = _cells(rows, starts, bags, BLOCK)
    mine = tl.load(owners + row, row >= 0, -1) == cell
    k = tl.arange(0, PAD)[None, :]
    mask = mine[:, None] & (k < DIM)
    summed, target = sums + cell.to(tl.int64) * (DIM + 1), table + row * (DIM + 1)

    gradient, gradient_1 = tl.load(summed[:, None] + k, mask, 0.0), tl.load(summed + DIM, mine, 0.0)
    embedding, weight = tl.load(target[:, None] + k, mask, 0.0), tl.load(target + DIM, mine, 0.0)
    total = tl.load(squares + 3 * row, mine, 0.0) + tl.sum(gradient * gradient, 1) / DIM
    total_1 = tl.load(squares + 3 * row + 1, mine, 0.0) + gradient_1 * gradient_1
    step, step_1 = (
        embedding_rate / tl.sqrt(embedding_start + total),
        weight_rate / tl.sqrt(weight_start + total_1),
    )
    pending = gradient_1 + tl.load(squares + 3 * row + 2, mine, 0.0)
    pull = pending - weight / step_1
    held = tl.minimum(tl.maximum(pull, -l1), l1)

    # Several warps may load the same value, and all must have it before one overwrites it.
    tl.debug_barrier()
    tl.store(target[:, None] + k, embedding - step[:, None] * gradient, mask)
    tl.store(target + DIM, tl.where(tl.abs(pull) < l1, 0.0, weight - step_1 * (pending - held)), mine)
    tl.store(squares + 3 * row + 2, held, mine)
    tl.store(squares + 3 * row, total, mine)
    tl.store(squares + 3 * row + 1, total_1, mine)
    tl.store(summed[:, None] + k, 0.0, mask)
    tl.store(summed + DIM, 0.0, mine)

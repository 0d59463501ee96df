"""Pieces that several networks share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from models import kernels
from models.config import SCORING_ROWS, Shape

_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def bi_interaction(embeddings: Tensor) -> Tensor:
    """sum_{i<j} v_i * v_j, elementwise and in linear time: [batch, fields, dim] to [batch, dim]."""
    return _BiInteraction.apply(embeddings.float().contiguous()).to(embeddings.dtype)


class _BiInteraction(torch.autograd.Function):
    """One pass over the embeddings each way, where plain torch makes about ten."""

    @staticmethod
    def forward(context: Any, embeddings: Tensor) -> Tensor:
        pairs, totals = kernels.for_device(embeddings.device).pool_pairs(embeddings.detach())
        context.save_for_backward(embeddings, totals)
        return pairs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        embeddings, totals = context.saved_tensors
        return kernels.for_device(gradient.device).pairs_gradient(embeddings.detach(), totals, gradient.contiguous())


def stack_inputs(embeddings: Tensor, numbers: Tensor) -> Tensor:
    """One vector for each row: the embeddings, and the numbers beside them."""
    return torch.cat([embeddings.flatten(1), numbers], dim=1) if numbers.shape[1] else embeddings.flatten(1)


def stacked_size(shape: Shape) -> int:
    return shape.fields * shape.dim + len(shape.scaled)


class Linear(nn.Linear):
    """Scores twice as fast as nn.Linear on AMD processors, by oneDNN in place of MKL."""

    def forward(self, input: Tensor) -> Tensor:
        # Each new shape has code compiled for it, which pays only for a whole batch.
        if input.is_cpu and len(input) == SCORING_ROWS and torch.is_inference_mode_enabled() and _HAS_ONEDNN:
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return super().forward(input)


class Hidden(nn.Sequential):
    """Linear layers, each followed by a ReLU."""

    def __init__(self, inputs: int, layers: Sequence[int]) -> None:
        pairs = pairwise([inputs, *layers])
        super().__init__(*(part for sizes in pairs for part in (Linear(*sizes), nn.ReLU(inplace=True))))
        self.outputs = [inputs, *layers][-1]


class Output(nn.Linear):
    """A weighted sum: [batch, inputs] to [batch]."""

    def __init__(self, inputs: int, bias: bool = False) -> None:
        super().__init__(inputs, 1, bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).squeeze(1)


class MLP(nn.Module):
    """Hidden layers and one output: [batch, ...] to [batch]."""

    def __init__(self, inputs: int, layers: Sequence[int], bias: bool = False) -> None:
        super().__init__()
        self.hidden = Hidden(inputs, layers)
        self.output = Output(self.hidden.outputs, bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden(inputs.flatten(1)))


class MultiInputMLP(nn.Module):
    """An MLP over several inputs side by side. Each has its own matrix, so it can follow a change of fields."""

    def __init__(self, inputs: Sequence[int], layers: Sequence[int]) -> None:
        super().__init__()
        if not layers:
            raise ValueError("layers cannot be empty")
        self.first = nn.ModuleList(Linear(size, layers[0], bias=i == 0) for i, size in enumerate(inputs))
        self.rest = MLP(layers[0], layers[1:], bias=True)

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [linear(x.flatten(1)) for linear, x in zip(self.first, inputs, strict=True)]
        return self.rest(torch.relu(sum(parts[1:], parts[0])))


class Pairs(nn.Module):
    """Products of every pair of fields i < j, in the order (0, 1), (0, 2), ..."""

    left: Tensor
    right: Tensor

    def __init__(self, fields: int) -> None:
        super().__init__()
        left, right = torch.triu_indices(fields, fields, offset=1)
        self.register_buffer("left", left, persistent=False)
        self.register_buffer("right", right, persistent=False)
        self.count = len(left)

    def elementwise(self, embeddings: Tensor) -> Tensor:
        """v_i * v_j: [batch, pairs, dim]."""
        return embeddings.index_select(1, self.left) * embeddings.index_select(1, self.right)

    def inner(self, embeddings: Tensor) -> Tensor:
        """<v_i, v_j>: [batch, pairs]."""
        products = (embeddings @ embeddings.mT).flatten(1)
        return products.index_select(1, self.left * embeddings.shape[1] + self.right)

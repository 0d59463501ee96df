"""Pieces that several networks share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


def bi_interaction(embeddings: Tensor) -> Tensor:
    """sum_{i<j} v_i * v_j, elementwise and in linear time: [batch, fields, dim] to [batch, dim]."""
    return (embeddings.sum(dim=1).square() - embeddings.square().sum(dim=1)) / 2


def hidden_layers(inputs: int, layers: Sequence[int]) -> nn.Sequential:
    """Linear layers, each followed by a ReLU."""
    pairs = pairwise([inputs, *layers])
    return nn.Sequential(*(part for sizes in pairs for part in (nn.Linear(*sizes), nn.ReLU(inplace=True))))


class MLP(nn.Module):
    """Hidden layers and one output: [batch, ...] to [batch]."""

    def __init__(self, inputs: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.hidden = hidden_layers(inputs, layers)
        self.output = nn.Linear([inputs, *layers][-1], 1, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden(inputs.flatten(1))).squeeze(1)

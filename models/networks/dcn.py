import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import MLP, Output, stack_inputs, stacked_size


class CrossLayer(nn.Module):
    """x_0 <w, x> + c"""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = Output(size)
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return first * self.weight(x)[:, None] + self.bias


class DCN(nn.Module):
    """Wang et al., "Deep & Cross Network for Ad Click Predictions", AdKDD 2017.

    x <- x + cross(x_0, x) for each of `cross_layers`, from x_0 = (v, numbers); logit = <h, x> + MLP(x_0) + b.
    """

    cross_layer: type[nn.Module] = CrossLayer

    def __init__(self, shape: Shape, cross_layers: int = 2) -> None:
        super().__init__()
        size = stacked_size(shape)
        self.crosses = nn.ModuleList(self.cross_layer(size) for _ in range(cross_layers))
        self.output = Output(size, bias=True)
        self.deep = MLP(size, shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor, numbers: Tensor) -> Tensor:
        x = first = stack_inputs(embeddings, numbers)
        for cross in self.crosses:
            x = x + cross(first, x)
        return self.output(x) + self.deep(first)

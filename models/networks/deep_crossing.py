import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import Linear, Output, stack_inputs, stacked_size


class DeepCrossing(nn.Module):
    """Shan et al., "Deep Crossing: Web-Scale Modeling without Manually Crafted Combinatorial Features", KDD 2016.

    x <- relu(x + W_2 relu(W_1 x + c_1) + c_2) for each of `layers`, from x = (v, numbers); logit = <h, x> + b.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        size = stacked_size(shape)
        self.units = nn.ModuleList(
            nn.Sequential(Linear(size, inner), nn.ReLU(), Linear(inner, size)) for inner in shape.layers
        )
        self.output = Output(size, bias=True)

    def forward(self, embeddings: Tensor, weights: Tensor, numbers: Tensor) -> Tensor:
        x = stack_inputs(embeddings, numbers)
        for unit in self.units:
            x = torch.relu(x + unit(x))
        return self.output(x)

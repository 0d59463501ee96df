import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import MLP


class WideDeep(nn.Module):
    """Cheng et al., "Wide & Deep Learning for Recommender Systems", DLRS 2016.

    logit = b + a_wide * sum_i w_i + a_deep * MLP(v), where w also covers cross products of fields.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))
        self.wide_weight = nn.Parameter(torch.ones(()))
        self.deep_weight = nn.Parameter(torch.ones(()))
        self.deep = MLP(shape.fields * shape.dim, shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.bias + self.wide_weight * weights.sum(dim=1) + self.deep_weight * self.deep(embeddings)

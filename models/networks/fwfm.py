import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import Pairs
from models.networks.lr import LR


class FwFM(nn.Module):
    """Pan et al., "Field-weighted Factorization Machines for Click-Through Rate Prediction", WWW 2018.

    logit = b + sum_i w_i + sum_{i<j} r_ij <v_i, v_j>.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.linear = LR(shape)
        self.pairs = Pairs(shape.fields)
        self.pair_weights = nn.Parameter(torch.ones(self.pairs.count))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.linear(embeddings, weights) + (self.pairs.inner(embeddings) * self.pair_weights).sum(dim=1)

import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import bi_interaction


class FM(nn.Module):
    """Factorization machine (Rendle, "Factorization Machines", ICDM 2010).

    logit = b + sum_i w_i + sum_{i<j} <v_i, v_j>, over fields i and j.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.bias + weights.sum(dim=1) + bi_interaction(embeddings).sum(dim=1)

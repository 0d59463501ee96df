import torch
from torch import Tensor, nn

from models.config import Shape


class LR(nn.Module):
    """Logistic regression: logit = b + sum_i w_i, over fields i."""

    width = 1  # it has no use for embeddings, and this is the least that a row can hold

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.bias + weights.sum(dim=1)

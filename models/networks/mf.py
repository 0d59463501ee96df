import torch
from torch import Tensor, nn

from models.config import Shape


class MF(nn.Module):
    """Koren, Bell and Volinsky, "Matrix Factorization Techniques for Recommender Systems", Computer 2009.

    logit = b + w_user + w_item + <v_user, v_item>.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.user, self.item = shape.user, shape.item
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        product = (embeddings[:, self.user] * embeddings[:, self.item]).sum(dim=1)
        return self.bias + weights[:, self.user] + weights[:, self.item] + product

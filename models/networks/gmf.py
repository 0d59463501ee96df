import torch
from torch import Tensor, nn

from models.config import Shape


class GMF(nn.Module):
    """Generalized matrix factorization (He et al., "Neural Collaborative Filtering", WWW 2017).

    logit = b + <h, v_user * v_item>.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.user, self.item = shape.user, shape.item
        self.bias = nn.Parameter(torch.zeros(()))
        self.projection = nn.Parameter(torch.ones(shape.dim))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.bias + (embeddings[:, self.user] * embeddings[:, self.item] * self.projection).sum(dim=1)

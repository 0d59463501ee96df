import torch
from torch import Tensor, nn

from models.config import Shape


class GMF(nn.Module):
    """Generalized matrix factorization (He et al., "Neural Collaborative Filtering", WWW 2017).

    logit = b + <h, p_user * q_item>, where p and q are the embeddings plus 1/2. Around 0 each factor would
    wait for the other to move, and one pass over a stream would teach next to nothing.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.user, self.item = shape.user, shape.item
        self.bias = nn.Parameter(torch.zeros(()))
        # Opposite signs let the first logits cancel out.
        self.projection = nn.Parameter(1 - 2.0 * (torch.arange(shape.dim) % 2))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        products = (embeddings[:, self.user] + 0.5) * (embeddings[:, self.item] + 0.5)
        return self.bias + (products * self.projection).sum(dim=1)

import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import MLP


class NeuralCF(nn.Module):
    """The MLP of He et al., "Neural Collaborative Filtering", WWW 2017: logit = MLP(v_user, v_item)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.user, self.item = shape.user, shape.item
        self.deep = MLP(2 * shape.dim, shape.layers, bias=True)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.deep(torch.cat([embeddings[:, self.user], embeddings[:, self.item]], dim=1))

import torch
from torch import Tensor, nn

from models.config import Shape, require_positive
from models.networks.layers import Pairs
from models.networks.lr import LR


class AFM(nn.Module):
    """Xiao et al., "Attentional Factorization Machines", IJCAI 2017.

    logit = b + sum_i w_i + <p, sum_{i<j} a_ij v_i * v_j>, with a = softmax of <h, relu(W (v_i * v_j) + c)>.
    The attention is scaled to a mean of 1, so that the model starts out close to an FM.
    """

    def __init__(self, shape: Shape, attention: int = 8) -> None:
        super().__init__()
        require_positive(attention=attention)
        self.linear = LR(shape)
        self.pairs = Pairs(shape.fields)
        self.attention = nn.Sequential(nn.Linear(shape.dim, attention), nn.ReLU(), nn.Linear(attention, 1, bias=False))
        self.projection = nn.Parameter(torch.ones(shape.dim))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        products = self.pairs.elementwise(embeddings)
        attention = self.attention(products).squeeze(2).float().softmax(dim=1) * self.pairs.count
        return self.linear(embeddings, weights) + (attention * (products @ self.projection)).sum(dim=1)

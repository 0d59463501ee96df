from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import MLP, bi_interaction
from models.networks.lr import LR


class NFM(nn.Module):
    """He and Chua, "Neural Factorization Machines for Sparse Predictive Analytics", SIGIR 2017.

    logit = b + sum_i w_i + MLP(sum_{i<j} v_i * v_j).
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.linear = LR(shape)
        self.deep = MLP(shape.dim, shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.linear(embeddings, weights) + self.deep(bi_interaction(embeddings))

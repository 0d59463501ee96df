from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import bi_interaction
from models.networks.lr import LR


class FM(nn.Module):
    """Factorization machine (Rendle, "Factorization Machines", ICDM 2010).

    logit = b + sum_i w_i + sum_{i<j} <v_i, v_j>, over fields i and j.
    """

    is_shallow = True

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.linear = LR(shape)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.linear(embeddings, weights) + bi_interaction(embeddings).sum(dim=1)

    def beyond_fm(self, embeddings: Tensor) -> Tensor:
        return self.linear.bias

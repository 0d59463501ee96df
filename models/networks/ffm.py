import torch
from torch import Tensor, nn

from models.config import Shape, require_positive
from models.networks.lr import LR


class FFM(nn.Module):
    """Juan et al., "Field-aware Factorization Machines for CTR Prediction", RecSys 2016.

    logit = b + sum_i w_i + sum_{i<j} <v_{i,j}, v_{j,i}>, where an id has a vector of `factors` for each field.
    """

    others: Tensor

    def __init__(self, shape: Shape, factors: int = 4) -> None:
        super().__init__()
        require_positive(factors=factors)
        self.width = shape.fields * factors
        self.linear = LR(shape)
        self.register_buffer("others", 1 - torch.eye(shape.fields)[:, :, None], persistent=False)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        vectors = embeddings.unflatten(2, (len(self.others), -1))
        pairs = (vectors * vectors.transpose(1, 2) * self.others).sum(dim=(1, 2, 3)) / 2
        return self.linear(embeddings, weights) + pairs

import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.fm import FM
from models.networks.layers import MultiInputMLP


class FNN(nn.Module):
    """Zhang, Du and Wang, "Deep Learning over Multi-field Categorical Data", ECIR 2016.

    logit = MLP(v, w), where v and w were first trained as an FM. That FM serves for `pretrain_rows`, and then
    fades out over as many again while the MLP learns, so that scores do not jump.
    """

    rows_trained: Tensor

    def __init__(self, shape: Shape, pretrain_rows: int = 20_000) -> None:
        super().__init__()
        self.pretrain_rows = pretrain_rows
        self.fm = FM(shape)
        self.deep = MultiInputMLP([shape.fields * shape.dim, shape.fields], shape.layers)
        self.register_buffer("rows_trained", torch.zeros((), dtype=torch.int64))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        deep = self.deep(embeddings, weights)
        if self.pretrain_rows <= 0:
            return deep
        progress = self.rows_trained / self.pretrain_rows
        return (2 - progress).clamp(0, 1) * self.fm(embeddings, weights) + (progress >= 1) * deep

from torch import Tensor, nn

from models.networks.dcn import DCN
from models.networks.layers import Linear


class MatrixCrossLayer(nn.Module):
    """x_0 * (W x + c)"""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear = Linear(size, size)

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return first * self.linear(x)


class DCNv2(DCN):
    """Wang et al., "DCN V2: Improved Deep & Cross Network", WWW 2021: a DCN with a matrix in each cross layer."""

    cross_layer = MatrixCrossLayer

from itertools import pairwise

from torch import Tensor, nn

from models.config import Shape, require_positive
from models.networks.layers import Linear, Output


class MaskBlock(nn.Module):
    """relu(LN(W (mask(v) * x))), where the mask is a two-layer network over the row's own embeddings."""

    def __init__(self, guide: int, inputs: int, outputs: int, mask_units: int) -> None:
        super().__init__()
        self.mask = nn.Sequential(Linear(guide, mask_units), nn.ReLU(), last := Linear(mask_units, inputs))
        nn.init.ones_(last.bias)  # at first it lets everything through
        self.hidden = nn.Sequential(Linear(inputs, outputs, bias=False), nn.LayerNorm(outputs), nn.ReLU())

    def forward(self, guide: Tensor, x: Tensor) -> Tensor:
        return self.hidden(self.mask(guide) * x)


class MaskNet(nn.Module):
    """Wang, She and Zhang, "MaskNet: Introducing Feature-Wise Multiplication to CTR Ranking Models", DLP-KDD 2021.

    The serial form: x <- block(v, x) for each of `layers`, from x = LN(v); logit = <h, x> + b.
    """

    def __init__(self, shape: Shape, mask_units: int = 64) -> None:
        super().__init__()
        require_positive(mask_units=mask_units)
        sizes = [shape.fields * shape.dim, *shape.layers]
        # A usual epsilon would blow a new id's random embedding up to the size of a trained one.
        self.norm = nn.LayerNorm(shape.dim, eps=0.01)
        self.blocks = nn.ModuleList(MaskBlock(sizes[0], *pair, mask_units) for pair in pairwise(sizes))
        self.output = Output(sizes[-1], bias=True)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        x = self.norm(embeddings).flatten(1)
        for block in self.blocks:
            x = block(embeddings.flatten(1), x)
        return self.output(x)

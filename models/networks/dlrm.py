import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import Hidden, MultiInputMLP, Pairs


class DLRM(nn.Module):
    """Naumov et al., "Deep Learning Recommendation Model", arXiv 1906.00091.

    d = bottom MLP(dense inputs); logit = top MLP(d, the inner products of all pairs among d and the v_i).
    The dense inputs are the numbers and the first-order weights, so the model also works without numbers.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.bottom = Hidden(shape.fields + len(shape.scaled), [4 * shape.dim, shape.dim])
        self.pairs = Pairs(shape.fields)
        self.top = MultiInputMLP([shape.dim, self.pairs.count, shape.fields], shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor, numbers: Tensor) -> Tensor:
        dense = self.bottom(torch.cat([weights, numbers], dim=1))
        return self.top(dense, self.pairs.inner(embeddings), (embeddings * dense[:, None]).sum(dim=2))

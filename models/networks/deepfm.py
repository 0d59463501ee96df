from typing import Literal

import torch
from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import Hidden, Output, bi_interaction


class DeepFM(nn.Module):
    """Guo et al., "DeepFM: A Factorization-Machine based Neural Network for CTR Prediction", IJCAI 2017.

    logit = b + <a, w> + <c, sum_{i<j} v_i * v_j> + <h, hidden(v)>, on the same embeddings.
    With `output: sum`, a and c are ones, which is an FM plus an MLP. With `output: learned` they are trained.
    """

    def __init__(
        self,
        shape: Shape,
        use_fm: bool = True,
        use_deep: bool = True,
        output: Literal["sum", "learned"] = "sum",
    ) -> None:
        super().__init__()
        if not (use_fm or use_deep):
            raise ValueError("use_fm and use_deep cannot both be false")
        self.use_fm, self.use_deep, self.learned = use_fm, use_deep, output == "learned"
        self.bias = nn.Parameter(torch.zeros(()))
        if use_fm and self.learned:
            self.first_order = nn.Parameter(torch.ones(shape.fields))
            self.second_order = nn.Parameter(torch.ones(shape.dim))
        elif use_fm:
            self.beyond_fm = self._deep
        if use_deep:
            self.hidden = Hidden(shape.fields * shape.dim, shape.layers)
            self.output = Output(self.hidden.outputs)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        if not self.use_fm:
            return self._deep(embeddings)
        pairs = bi_interaction(embeddings)
        if self.learned:
            weights, pairs = weights * self.first_order, pairs * self.second_order
        return weights.sum(dim=1) + pairs.sum(dim=1) + self._deep(embeddings)

    def _deep(self, embeddings: Tensor) -> Tensor:
        if not self.use_deep:
            return self.bias
        return self.bias + self.output(self.hidden(embeddings.flatten(1))).to(self.bias.dtype)

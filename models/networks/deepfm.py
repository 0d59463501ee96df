from torch import Tensor, nn

from models.config import Shape
from models.networks.fm import FM
from models.networks.layers import MLP


class DeepFM(nn.Module):
    """Guo et al., "DeepFM: A Factorization-Machine based Neural Network for CTR Prediction", IJCAI 2017.

    logit = FM(v, w) + MLP(v), on the same embeddings.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.fm = FM(shape)
        self.deep = MLP(shape.fields * shape.dim, shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.fm(embeddings, weights) + self.deep(embeddings)

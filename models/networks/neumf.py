from torch import Tensor, nn

from models.config import Shape
from models.networks.gmf import GMF
from models.networks.neuralcf import NeuralCF


class NeuMF(nn.Module):
    """He et al., "Neural Collaborative Filtering", WWW 2017: a GMF plus an MLP, each with its own embeddings."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.width = 2 * shape.dim
        self.gmf = GMF(shape)
        self.mlp = NeuralCF(shape)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        for_gmf, for_mlp = embeddings.chunk(2, dim=2)
        return self.gmf(for_gmf, weights) + self.mlp(for_mlp, weights)

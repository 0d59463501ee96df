from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import MultiInputMLP, Pairs


class IPNN(nn.Module):
    """Qu et al., "Product-based Neural Networks for User Response Prediction", ICDM 2016, with inner products.

    logit = MLP(relu(W_z v + W_p p + c)), with p_ij = <v_i, v_j>.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.pairs = Pairs(shape.fields)
        self.deep = MultiInputMLP([shape.fields * shape.dim, self.pairs.count], shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        return self.deep(embeddings, self.pairs.inner(embeddings))

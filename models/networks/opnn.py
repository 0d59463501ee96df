from torch import Tensor, nn

from models.config import Shape
from models.networks.layers import MultiInputMLP


class OPNN(nn.Module):
    """Qu et al., "Product-based Neural Networks for User Response Prediction", ICDM 2016, with outer products.

    logit = MLP(relu(W_z v + W_p p + c)), with p = sum_{i,j} v_i v_j^T = s s^T for s = sum_i v_i.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.deep = MultiInputMLP([shape.fields * shape.dim, shape.dim**2], shape.layers)

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        total = embeddings.sum(dim=1)
        return self.deep(embeddings, total[:, :, None] * total[:, None, :])

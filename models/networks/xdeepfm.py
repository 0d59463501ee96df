import torch
from torch import Tensor, nn

from models.config import Shape, require_positive
from models.networks.layers import MLP, Output
from models.networks.lr import LR


class XDeepFM(nn.Module):
    """Lian et al., "xDeepFM: Combining Explicit and Implicit Feature Interactions", KDD 2018.

    x^k_h = sum_{i,j} W^k_hij x^{k-1}_i * v_j, from x^0 = v, with `maps[k]` maps h in layer k.
    logit = b + sum_i w_i + MLP(v) + a weighted sum of every map's total.
    """

    def __init__(self, shape: Shape, maps: tuple[int, ...] = (8, 8)) -> None:
        super().__init__()
        require_positive(maps=min(maps, default=0))
        self.linear = LR(shape)
        self.deep = MLP(shape.fields * shape.dim, shape.layers)
        self.compressions = nn.ParameterList(
            torch.randn(size, before, shape.fields) / (before * shape.fields) ** 0.5
            for before, size in zip([shape.fields, *maps], maps, strict=False)
        )
        self.output = Output(sum(maps))

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        x = first = embeddings.mT.contiguous()  # [batch, dim, fields]
        totals, (*inner, last) = [], self.compressions
        for compression in inner:
            # Summing over j first keeps the largest array at maps x maps, not maps x fields.
            mixed = (first @ compression.flatten(0, 1).T).unflatten(2, compression.shape[:2])
            x = (mixed * x[:, :, None, :]).sum(dim=3)
            totals.append(x.sum(dim=1))
        # Only the last layer's totals are needed, so its sum over dim comes first.
        totals.append((x.mT @ first).flatten(1) @ last.flatten(1).T)
        return self.linear(embeddings, weights) + self.deep(embeddings) + self.output(torch.cat(totals, dim=1))

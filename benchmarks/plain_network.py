"""FM and DeepFM in plain torch, for the peers."""

import torch
from torch import Tensor, nn

from models.config import Architecture
from models.networks.layers import MLP


class PlainNetwork(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape = architecture.shape
        self.bias = nn.Parameter(torch.zeros(()))
        self.deep = MLP(shape.fields * shape.dim, shape.layers) if architecture.name == "deepfm" else None

    def forward(self, embeddings: Tensor, weights: Tensor) -> Tensor:
        pairs = (embeddings.sum(dim=1).square() - embeddings.square().sum(dim=1)).sum(dim=1) / 2
        logits = self.bias + weights.sum(dim=1) + pairs
        return logits + self.deep(embeddings) if self.deep else logits

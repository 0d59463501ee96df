"""The sparse half of a step: lookup and update, in numba on a CPU and in Triton on a GPU.

Both modules offer `gather`, `pool_pairs`, `pairs_gradient`, `row_gradients` and `Updater`, and share these shapes:

    table       float32 [ids, dim + 1]   an embedding, then the first-order weight
    squares     float32 [ids, 3]         Adagrad's sums for the embedding and the weight, and what L1 holds back
    rows        int32 [cells]            each key's row, or -1 for an unknown id, which counts as zeros
    starts      int32 [batch * all fields + 1]   where each bag begins in `rows`
    embeddings  float32 [batch, fields, dim]     the mean over each bag
    weights     float32 [batch, all fields]      the same for first-order weights; crosses come last
"""

import importlib
from functools import cache
from types import ModuleType
from typing import NamedTuple

import torch


class Adagrad(NamedTuple):
    """Row-wise Adagrad: step = rate * gradient / sqrt(start + sum).

    With `l1` above 0, first-order weights follow FTRL-Proximal (McMahan et al., KDD 2013), which is
    Adagrad with up to `l1` of each weight's summed gradient held back.
    """

    embedding_rate: float
    weight_rate: float
    l1: float = 0.0
    embedding_start: float = 0.1
    weight_start: float = 1.0


@cache
def for_device(device: torch.device) -> ModuleType:
    return importlib.import_module("models.kernels.gpu" if device.type == "cuda" else "models.kernels.cpu")

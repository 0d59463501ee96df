"""The networks, by name. Importing this does not import torch.

A network is an `nn.Module` built as `Network(shape, **options)`. Its `forward` maps embeddings
[batch, fields, dim] and first-order weights [batch, fields + wide_fields] to logits [batch].
"""

import importlib

from models.config import ModelError

NETWORKS = {
    "deepfm": "models.networks.deepfm:DeepFM",
    "fm": "models.networks.fm:FM",
    "wide_deep": "models.networks.wide_deep:WideDeep",
}

# These also take cross products of fields, as first-order weights.
CROSSING_NETWORKS = {"wide_deep"}


def network_class(name: str) -> type:
    if name not in NETWORKS:
        raise ModelError(f"there is no model named {name!r}; choose from {', '.join(NETWORKS)}")
    module, _, attribute = NETWORKS[name].partition(":")
    return getattr(importlib.import_module(module), attribute)

"""The networks, by name. Importing this does not import torch.

A network is an `nn.Module` built as `Network(shape, **options)`. Its `forward` maps embeddings
[batch, fields, dim] and first-order weights [batch, fields + wide_fields] to logits [batch]. It may have:

    width          an attribute: each id's embedding has this many values, not `dim`
    numbers        a third argument of `forward`: the values of the scaled features, [batch, scaled]
    beyond_fm      a method from the embeddings to the logits less an FM's two sums. On a CPU it is used in place of
                   `forward`, and the look-up adds the sums. With `is_shallow` set, it is given no fields.
    rows_trained   a buffer, which training keeps up to date
"""

import importlib
import importlib.util
import sys
from pathlib import Path

from models.config import ModelError

# Each is a class in the module of that name.
NETWORKS = {
    "afm": "AFM",
    "dcn": "DCN",
    "dcn_v2": "DCNv2",
    "deep_crossing": "DeepCrossing",
    "deepfm": "DeepFM",
    "dlrm": "DLRM",
    "ffm": "FFM",
    "fm": "FM",
    "fnn": "FNN",
    "fwfm": "FwFM",
    "gmf": "GMF",
    "ipnn": "IPNN",
    "lr": "LR",
    "masknet": "MaskNet",
    "mf": "MF",
    "neumf": "NeuMF",
    "neuralcf": "NeuralCF",
    "nfm": "NFM",
    "opnn": "OPNN",
    "wide_deep": "WideDeep",
    "xdeepfm": "XDeepFM",
}
WITH_CROSSES = {"wide_deep"}
USER_AND_ITEM_ONLY = {"gmf", "mf", "neumf", "neuralcf"}

_plugged_in: dict[str, type] = {}


def network_class(name: str) -> type:
    """Only a network that was plugged in is found by `module:Class`, so a stored version cannot import code."""
    if name in NETWORKS:
        return getattr(importlib.import_module(f"{__name__}.{name}"), NETWORKS[name])
    if name not in _plugged_in:
        raise ModelError(f"the model {name!r} is neither built in nor named by the config's model.name")
    return _plugged_in[name]


def plug_in(name: str, folder: Path) -> None:
    """Load `module:Class` from a file in `folder`, or else from the import path. A built-in name needs nothing."""
    if name in NETWORKS:
        return
    module_name, _, class_name = name.partition(":")
    path = folder / f"{module_name.replace('.', '/')}.py"
    try:
        # Under a name of its own, as the user's file may well be models.py.
        spec = importlib.util.spec_from_file_location(f"freshrank_user_{path.stem}", path)
        if path.is_file() and spec and spec.loader:
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(module_name)
        _plugged_in[name] = getattr(module, class_name)
    except Exception as error:
        raise ModelError(f"cannot load the model {name!r}: {type(error).__name__}: {error}") from error

"""A model's values as plain arrays. Importing this does not import torch."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from models.group import Group


class Weights(TypedDict):
    """A whole model, or what changed in one: drop `removed`, then set the rows of `keys`."""

    keys: np.ndarray
    rows: dict[str, np.ndarray]
    removed: np.ndarray
    dense: dict[str, np.ndarray]


def all_finite(weights: Weights) -> bool:
    return all(np.isfinite(array).all() for array in (*weights["rows"].values(), *weights["dense"].values()))


def own_part(weights: Weights, group: Group) -> Weights:
    """The network, and the rows that this worker owns."""
    if group.size == 1:
        return weights
    own, removed = group.owns(weights["keys"]), weights["removed"]
    rows = {name: column[own] for name, column in weights["rows"].items()}
    return {**weights, "keys": weights["keys"][own], "rows": rows, "removed": removed[group.owns(removed)]}


def joined(parts: Sequence[Weights]) -> Weights:
    """From the parts of several workers."""
    if len(parts) == 1:
        return parts[0]
    return {
        "keys": np.concatenate([part["keys"] for part in parts]),
        "rows": {name: np.concatenate([part["rows"][name] for part in parts]) for name in parts[0]["rows"]},
        "removed": np.concatenate([part["removed"] for part in parts]),
        "dense": parts[0]["dense"],
    }

"""Carries a network's weights over to another list of fields."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.config import Architecture
from models.model import build_network, embedding_width
from models.weights import Weights


def refit(weights: Weights, old: Architecture, new: Architecture, sources: Sequence[int], seed: int) -> Weights:
    """`sources` says where each new field was, or -1. Weights for a new field are 0, so it starts without effect.

    An axis is per field, or per pair of fields, if it grows accordingly when the network gets one more field.
    A parameter with an axis that grows in any other way starts afresh.
    """
    fields, places = old.shape.fields, np.array(sources)
    wider = build_network(replace(old, shape=replace(old.shape, fields=fields + 1)), seed)
    dense = {name: value.numpy() for name, value in build_network(new, seed).state_dict().items()}
    for name, wider_value in wider.state_dict().items():
        value = weights["dense"][name]
        for axis, wider_size in enumerate(wider_value.shape):
            value = _refit_axis(value, axis, wider_size, fields, places)
        if name in dense and value.shape == dense[name].shape:
            dense[name] = value
    vectors, first_order = np.split(weights["rows"]["embedding"], [-1], axis=1)
    vectors = _refit_axis(vectors, 1, embedding_width(wider, old.shape), fields, places)
    return {
        **weights,
        "dense": dense,
        "rows": {**weights["rows"], "embedding": np.hstack([vectors, first_order])},
    }


def _refit_axis(value: np.ndarray, axis: int, wider_size: int, fields: int, sources: np.ndarray) -> np.ndarray:
    size, pairs = value.shape[axis], fields * (fields - 1) // 2
    if size * (fields + 1) == wider_size * fields:
        groups = fields
    elif size * (pairs + fields) == wider_size * pairs:
        groups, numbers = pairs, np.full((fields + 1, fields + 1), -1)
        numbers[np.triu_indices(fields, 1)] = np.arange(pairs)
        left, right = np.triu_indices(len(sources), 1)
        sources = np.maximum(numbers, numbers.T)[sources[left], sources[right]]
    else:
        return value
    each = size // groups
    taken = value.take((sources[:, None] * each + np.arange(each)).reshape(-1), axis)
    np.moveaxis(taken, axis, 0)[sources.repeat(each) < 0] = 0
    return taken

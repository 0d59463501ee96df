"""Carries a network's weights over to another list of fields."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from models.config import Architecture
from models.model import build_network


def refit_dense(
    values: Mapping[str, np.ndarray], old: Architecture, new: Architecture, sources: Sequence[int], seed: int
) -> dict[str, np.ndarray]:
    """`sources` says where each new field was, or -1. Weights for a new field are 0, so it starts without effect.

    An axis is per field, or per pair of fields, if it grows accordingly when the network gets one more field.
    A parameter with an axis that grows in any other way starts afresh.
    """
    fields = old.shape.fields
    wider = build_network(replace(old, shape=replace(old.shape, fields=fields + 1)), seed).state_dict()
    refitted = {name: value.numpy() for name, value in build_network(new, seed).state_dict().items()}
    for name, value in values.items():
        for axis, (size, wider_size) in enumerate(zip(values[name].shape, wider[name].shape, strict=True)):
            if size != wider_size:
                value = _refit_axis(value, axis, wider_size, fields, np.array(sources))
        if name in refitted and value.shape == refitted[name].shape:
            refitted[name] = value
    return refitted


def _refit_axis(
    value: np.ndarray, axis: int, wider_size: int, fields: int, sources: np.ndarray
) -> np.ndarray:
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
    grouped = np.moveaxis(value, axis, 0).reshape(groups, size // groups, -1)
    taken = grouped[sources] * (sources >= 0)[:, None, None]
    rest = np.delete(value.shape, axis)
    return np.ascontiguousarray(np.moveaxis(taken.reshape(-1, *rest), 0, axis))

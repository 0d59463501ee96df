"""64-bit keys. Stored models depend on every constant here. Zero means "no key"."""

import hashlib

import numpy as np

from models.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def mix(left: int, right: int) -> int:
    """Combine two int64 values into a non-zero key, with SplitMix64's finalizer."""
    x = np.uint64(left) * _GOLDEN + np.uint64(right)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return np.int64(x) if x else np.int64(1)  # type: ignore[return-value]


@kernel
def mix_all(salt: int, values: np.ndarray) -> np.ndarray:
    """mix(salt, value) for each of int64 [n]."""
    keys = np.empty(len(values), np.int64)
    for i in range(len(values)):
        keys[i] = mix(salt, values[i])
    return keys


@kernel
def mix_rows(salts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """int64 [n, fields], each column mixed with its own salt."""
    keys = np.empty_like(values)
    for i in range(len(values)):
        for field in range(len(salts)):
            keys[i, field] = mix(salts[field], values[i, field])
    return keys


@kernel
def mix_pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Combine two int64 [n] arrays of keys. Where either is missing, so is the result."""
    keys = np.zeros(len(left), np.int64)
    for i in range(len(left)):
        if left[i] and right[i]:
            keys[i] = mix(left[i], right[i])
    return keys


def name_key(name: str) -> int:
    """The salt that keeps one field's ids apart from another's."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little", signed=True)

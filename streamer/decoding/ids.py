"""Values to 64-bit ids. 7, 7.0 and "7" are one id, "007" is another, and long ids stay exact."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.hashing import mix, mix_all, mix_pairs
from models.jit import kernel
from streamer.decoding.messages import text_buffers

_INTEGER, _TEXT = 1, 2
_LARGEST_SHORT = 10**18 - 1  # integers up to here are hashed as numbers, longer ones as their digits
_NAN, _TRUE, _FALSE = (np.frombuffer(word, np.uint8) for word in (b"NaN", b"true", b"false"))


def identify(columns: Sequence[pa.Array]) -> np.ndarray:
    """One id for each row of a key with one or more columns, and 0 where any of them is missing."""
    return reduce(mix_pairs, map(hash_ids, columns))


def hash_ids(values: pa.Array) -> np.ndarray:
    """int64 [n], with 0 for nulls, NaN and empty text."""
    if pa.types.is_floating(values.type):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        as_integers = hash_ids(pc.if_else(whole, values, None).cast(pa.int64(), safe=False))
        fractions = pc.if_else(pc.or_(whole, pc.is_nan(values)), None, values)
        return as_integers | hash_ids(fractions.cast(pa.large_string()))
    if pa.types.is_signed_integer(values.type):
        numbers = (values.fill_null(0) if values.null_count else values).to_numpy().astype(np.int64)
        if not len(numbers) or -_LARGEST_SHORT <= numbers.min() <= numbers.max() <= _LARGEST_SHORT:
            ids = mix_all(_INTEGER, numbers)
            return ids * values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else ids
    is_bytes = pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type)
    # Each call into Arrow costs as much as a thousand ids, which a request to rank would notice.
    if not pa.types.is_large_string(values.type):
        values = values.cast(pa.large_binary() if is_bytes else pa.large_string())
    if values.null_count:
        values = values.fill_null("")
    starts, data = text_buffers(values)
    if not is_bytes and data.max(initial=0) > 0x7F:
        # An accent is one character on one system and two on another.
        starts, data = text_buffers(pc.utf8_normalize(values, "NFC"))
    return _hash_texts(starts, data)


@kernel
def _hash_texts(starts: np.ndarray, data: np.ndarray) -> np.ndarray:
    ids = np.zeros(len(starts) - 1, np.int64)
    for i in range(len(ids)):
        start, stop = starts[i], starts[i + 1]
        while start < stop and data[start] <= 0x20:
            start += 1
        while start < stop and data[stop - 1] <= 0x20:
            stop -= 1
        if start == stop:
            continue
        first = start + (data[start] == 0x2D)
        at, number = first, 0
        while at < stop and 0x30 <= data[at] <= 0x39:
            number = number * 10 + (data[at] - 0x30)
            at += 1
        if at > first and (data[first] != 0x30 or at == first + 1) and _is_zero_fraction(data, at, stop):
            if at - first <= 18:
                ids[i] = mix(_INTEGER, number if first == start else -number)
                continue
            stop = at
        if _spells(data, start, stop, _TRUE, 0x20):
            ids[i] = mix(_INTEGER, 1)
        elif _spells(data, start, stop, _FALSE, 0x20):
            ids[i] = mix(_INTEGER, 0)
        elif not _spells(data, start, stop, _NAN, 0):
            ids[i] = _hash_bytes(data, start, stop)
    return ids


@kernel
def _is_zero_fraction(data: np.ndarray, start: int, stop: int) -> bool:
    """Is this nothing, or a point and zeros?"""
    if start == stop:
        return True
    at = start + 1
    while at < stop and data[at] == 0x30:
        at += 1
    return data[start] == 0x2E and at == stop and stop > start + 1


@kernel
def _spells(data: np.ndarray, start: int, stop: int, word: np.ndarray, case_bit: int) -> bool:
    if stop - start != len(word):
        return False
    same = True
    for i in range(len(word)):
        same &= data[start + i] | case_bit == word[i]
    return same


@kernel
def _hash_bytes(data: np.ndarray, start: int, stop: int) -> int:
    state = mix(_TEXT, stop - start)
    for first in range(start, stop, 8):
        word = 0
        for at in range(first, min(first + 8, stop)):
            word = word << 8 | data[at]
        state = mix(state, word)
    return state

"""JSON with numpy arrays in it, for files and for the network. Nothing is pickled."""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

_ARRAY = "$array"
_LENGTH = struct.Struct("<q")


def set_arrays_aside(content: Any) -> tuple[str, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.require(array, requirements="C")
        return {_ARRAY: name}

    return json.dumps(content, default=set_aside), arrays


def put_arrays_back(text: str, arrays: Mapping[str, np.ndarray]) -> Any:
    return json.loads(text, object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node)


def pack(content: Any) -> np.ndarray:
    """As uint8. Each array begins at a multiple of 8, so that `unpack` need not copy."""
    text, arrays = set_arrays_aside(content)
    header = json.dumps([text, [(array.dtype.str, array.shape) for array in arrays.values()]]).encode()
    pieces = [np.frombuffer(_LENGTH.pack(len(header)) + header, np.uint8)]
    pieces += [array.reshape(-1).view(np.uint8) for array in arrays.values()]
    return np.concatenate([part for piece in pieces for part in (piece, np.zeros(-len(piece) % 8, np.uint8))])


def unpack(packed: np.ndarray) -> Any:
    at = _LENGTH.size + _LENGTH.unpack_from(packed.data)[0]
    text, layouts = json.loads(packed[_LENGTH.size : at].tobytes())
    arrays = {}
    for number, (kind, shape) in enumerate(layouts):
        at += -at % 8
        arrays[str(number)] = array = np.frombuffer(packed.data, kind, math.prod(shape), at).reshape(shape)
        at += array.nbytes
    return put_arrays_back(text, arrays)

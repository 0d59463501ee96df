"""The file format of snapshots and versions: nested JSON with arrays, in one safetensors file."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from models.packing import put_arrays_back, set_arrays_aside
from streamer.errors import UserError

FORMAT = 1


class CorruptError(UserError):
    pass


def write_archive(path: Path, content: Any) -> None:
    text, arrays = set_arrays_aside(content)
    try:
        save_file(arrays, path, {"format": str(FORMAT), "content": text, "crc32": _checksum(FORMAT, text, arrays)})
    except SafetensorError as error:
        raise OSError(str(error)) from error


def read_archive(path: Path, name: str) -> Any:
    """`name` stands for the file in messages."""
    try:
        with safe_open(path, "numpy") as file:
            header, arrays = file.metadata(), file.get_tensors()
        text, checksum, number = header["content"], header["crc32"], int(header["format"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CorruptError(f"{name} is cut short or corrupt ({error})") from error
    if checksum != _checksum(number, text, arrays):
        raise CorruptError(f"{name} is corrupt: its checksum is wrong")
    if number > FORMAT:
        raise UserError(f"{name} has format {number}, which needs a newer freshrank")
    return put_arrays_back(text, arrays)


def _checksum(number: int, text: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(f"{number}{text}".encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"

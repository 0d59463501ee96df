"""Saving the daemon's whole state, and finding the newest that can be read."""

from typing import Any

from streamer.alarms import log
from streamer.archive import CorruptError, read_archive, write_archive
from streamer.errors import UserError
from streamer.store import Store

_FOLDER, _SUFFIX = "snapshots", ".safetensors"


def _name(number: int) -> str:
    return f"{_FOLDER}/{number:010d}{_SUFFIX}"


def save_snapshot(store: Store, state: dict[str, Any], keep: int) -> None:
    numbers = store.numbers(_FOLDER, _SUFFIX)
    with store.writing(_name(max(numbers, default=0) + 1)) as path:
        write_archive(path, state)
    for number in numbers[: -(keep - 1)]:
        store.delete(_name(number))


def has_snapshot(store: Store) -> bool:
    return bool(store.numbers(_FOLDER, _SUFFIX))


def load_snapshot(store: Store) -> dict[str, Any] | None:
    numbers = store.numbers(_FOLDER, _SUFFIX)
    for number in reversed(numbers):
        try:
            with store.reading(_name(number)) as path:
                return read_archive(path, f"snapshot {number}")
        except CorruptError as error:
            log.warning("%s; trying the one before", error)
    if numbers:
        raise UserError(f"no snapshot in {store.url} can be read; move its {_FOLDER} folder away to start afresh")
    return None

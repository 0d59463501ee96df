"""Saving the daemon's whole state, and finding the newest that can be read. Each worker has a file of its own."""

import re
from typing import Any

from models.group import ALONE, Group
from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.logs import log
from streamer.state.archive import CorruptError, read_archive, write_archive
from streamer.state.fitting import fixed_settings
from streamer.state.resharding import reshard
from streamer.state.store import Store

State = dict[str, Any]

_FOLDER = "snapshots"
_NAME = re.compile(r"(\d+)(?:\.\d+-of-(\d+))?\.safetensors")


def snapshot_of(config: Config, intake: State, loop: State, group: Group, last_reset: str | None = None) -> State:
    settings = fixed_settings(config)
    return {"settings": settings, "intake": intake, "loop": loop, "last_reset": last_reset, "token": group.token}


def _name(number: int, rank: int, size: int) -> str:
    return f"{_FOLDER}/{number:010d}{f'.{rank}-of-{size}' if size > 1 else ''}.safetensors"


def _files(store: Store) -> dict[str, tuple[int, int]]:
    """The number of each one's snapshot, and how many files that has."""
    matches = filter(None, map(_NAME.fullmatch, store.names(_FOLDER)))
    return {f"{_FOLDER}/{match[0]}": (int(match[1]), int(match[2] or 1)) for match in matches}


def complete_snapshots(store: Store) -> list[tuple[int, int]]:
    """Their numbers and their numbers of files, in order."""
    files = _files(store)
    begun = sorted(set(files.values()))
    return [(number, size) for number, size in begun if all(_name(number, r, size) in files for r in range(size))]


def last_number(store: Store) -> int:
    """Also counts a snapshot that lacks a file."""
    return max((number for number, _ in _files(store).values()), default=0)


def save_snapshot(store: Store, state: State, keep: int, number: int | None = None, group: Group = ALONE) -> None:
    """Workers give the same `number`, and need not wait for each other."""
    with store.writing(_name(number or last_number(store) + 1, group.rank, group.size)) as path:
        write_archive(path, state)
    oldest_kept, _ = min(complete_snapshots(store)[-keep:], default=(0, 0))
    for name in (name for name, (other, _) in _files(store).items() if other < oldest_kept):
        store.delete(name)


def load_snapshot(store: Store, group: Group = ALONE) -> State | None:
    """This worker's share of it."""
    snapshots = group.first(None if group.rank else complete_snapshots(store)) or []
    for number, size in reversed(snapshots):
        state, tokens = None, set[str]()
        try:
            ranks = [group.rank] if size == group.size else range(size)
            parts = (_read(store, number, rank, size, tokens) for rank in ranks)
            state = next(parts) if size == group.size else reshard(parts, group)
        except CorruptError as error:
            log.warning("%s; trying the one before", error)
        # A worker that was thought dead may have written its file beside those of a later start.
        outcomes = group.gather(state and sorted(tokens))
        if state and len(tokens) == 1 and all(outcome == outcomes[0] for outcome in outcomes):
            return state
    if snapshots:
        raise UserError(f"no snapshot in {store.url} can be read; move its {_FOLDER} folder away to start afresh")
    return None


def _read(store: Store, number: int, rank: int, size: int, tokens: set[str]) -> State:
    try:
        with store.reading(_name(number, rank, size)) as path:
            state = read_archive(path, f"snapshot {number}")
    except FileNotFoundError:
        raise UserError(f"{store.url} lacks a file of snapshot {number}; all workers must share one store") from None
    tokens.add(state.get("token", ""))
    return state

"""Published versions in the store: their files, manifests, chains, pin and retention."""

import hashlib
import uuid
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from models.weights import Weights
from streamer.errors import UserError
from streamer.state.archive import FORMAT, CorruptError, read_archive, write_archive
from streamer.state.store import Store
from streamer.training.schema import Schema

_FOLDER = "versions"


class Manifest(BaseModel):
    """A version without a parent is full. One with a parent holds only what changed since."""

    format: Literal[1]
    version: int
    parent: int | None
    event_time_ms: int
    location: str
    sha256: str
    bytes: int
    trained: int
    metrics: dict[str, float | None]
    model_schema: Schema = Field(alias="schema")

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class Versions:
    """Files are found by their number alone. A manifest's `location` is for other readers, and never followed."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def numbers(self) -> list[int]:
        return self.store.numbers(_FOLDER, ".json")

    def current(self) -> int:
        """The pinned version, or else the newest."""
        number = self.pinned() or max(self.numbers(), default=None)
        if number is None:
            raise UserError(f"there are no versions in {self.store.url}")
        return number

    def highest_used(self) -> int:
        """Also counts a file whose manifest was never written."""
        return max([0, *self.numbers(), *self.store.numbers(_FOLDER, ".safetensors")])

    def write(self, number: int, weights: Weights, **facts: Any) -> Manifest:
        """The file first, and then its manifest, to which `facts` add the rest."""
        with self.store.writing(_file(number)) as path:
            write_archive(path, weights)
            sha256, size = _sha256(path), path.stat().st_size
        location = f"{self.store.url.rstrip('/')}/{_file(number)}"
        manifest = Manifest.model_validate(
            {
                "format": FORMAT,
                "version": number,
                "location": location,
                "sha256": sha256,
                "bytes": size,
                **facts,
            }
        )
        self.store.write_json(_manifest(number), manifest.to_json())
        return manifest

    def manifest(self, number: int) -> Manifest:
        content = self.store.read_json(_manifest(number))
        if content is None:
            raise UserError(f"there is no version {number} in {self.store.url}")
        try:
            manifest = Manifest.model_validate(content)
        except ValidationError as error:
            raise CorruptError(f"the manifest of version {number} is corrupt, or needs a newer freshrank") from error
        if manifest.version != number or (manifest.parent or 0) >= number:
            raise CorruptError(f"the manifest of version {number} is corrupt")
        return manifest

    def chain(self, number: int, have: int | None = None) -> list[Manifest]:
        """What to apply, in order, to get from version `have` or from nothing to `number`."""
        chain = [self.manifest(number)]
        while (parent := chain[-1].parent) not in (None, have):
            chain.append(self.manifest(parent))
        return chain[::-1]

    def weights(self, manifest: Manifest) -> Weights:
        name = f"version {manifest.version}"
        try:
            with self.store.reading(_file(manifest.version)) as path:
                if _sha256(path) != manifest.sha256:
                    raise CorruptError(f"{name} is corrupt: its SHA-256 is not that of its manifest")
                return read_archive(path, name)
        except FileNotFoundError:
            raise UserError(f"the file of {name} is missing from {self.store.url}") from None

    def pinned(self) -> int | None:
        pin = self.store.read_json("pin.json")
        return pin and pin["version"]

    def pin(self, number: int | None) -> None:
        if number is None:
            self.store.delete("pin.json")
        else:
            self.store.write_json("pin.json", {"format": FORMAT, "version": number})

    def request_reset(self, number: int) -> None:
        """Ask the daemon, now or when it next runs, to restart training from a version."""
        self.store.write_json("reset.json", {"format": FORMAT, "version": number, "id": uuid.uuid4().hex})

    def reset_request(self) -> dict[str, Any] | None:
        return self.store.read_json("reset.json")

    def drop_reset_request(self, request_id: str) -> None:
        if (self.reset_request() or {}).get("id") == request_id:
            self.store.delete("reset.json")

    def record_holds(self, holds: list[dict[str, Any]]) -> None:
        self.store.write_json("holds.json", {"format": FORMAT, "holds": holds})

    def holds(self) -> list[dict[str, Any]]:
        """The candidates that the gate held most recently."""
        return (self.store.read_json("holds.json") or {"holds": []})["holds"]

    def prune(self, keep: int) -> None:
        """Delete all but the newest `keep`, one that is pinned or asked for, and the versions that those build on."""
        numbers = self.numbers()
        needed = set(numbers[-keep:])
        reset = self.reset_request()
        for number in filter(None, [min(needed, default=None), self.pinned(), (reset or {}).get("version")]):
            needed.update(manifest.version for manifest in self.chain(number))
        # Newest first, so that a crash here leaves no delta without its parent.
        for number in sorted({*numbers, *self.store.numbers(_FOLDER, ".safetensors")} - needed, reverse=True):
            self.store.delete(_manifest(number))
            self.store.delete(_file(number))


def _file(number: int) -> str:
    return f"{_FOLDER}/{number:010d}.safetensors"


def _manifest(number: int) -> str:
    return f"{_FOLDER}/{number:010d}.json"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

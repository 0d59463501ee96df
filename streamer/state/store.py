"""Where snapshots and versions live: a folder or an object store. A file appears whole or not at all."""

import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fsspec.implementations.local import LocalFileSystem

from streamer.config.settings import Config
from streamer.errors import UnavailableError, UserError
from streamer.secret import without_credentials
from streamer.state.file_systems import file_system_of

_PARTIAL = ".partial"


class Store:
    """`options` go to the fsspec file system."""

    def __init__(self, url: str, options: Mapping[str, Any] = {}) -> None:
        self.url = without_credentials(url)  # for logs and manifests
        try:
            self._files, self._root = file_system_of(url, options)
        except (ImportError, TypeError, ValueError) as error:
            raise UserError(f"state: cannot use {self.url}: {error}") from error
        self.folder = Path(self._root) if isinstance(self._files, LocalFileSystem) else None

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.state, config.state_options)

    @contextmanager
    def _reaching(self, task: str) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, UserError):
            raise
        except Exception as error:  # each file system has exceptions of its own
            if isinstance(error, FileNotFoundError) and not task.startswith("write"):
                raise
            raise UnavailableError(f"cannot {task} in the store {self.url}: {error}") from error

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), self._reaching(f"list {folder}"):
            return [path.rpartition("/")[2] for path in self._files.ls(self._path(folder), detail=False)]
        return []

    def numbers(self, folder: str, suffix: str) -> list[int]:
        """The numbers of the files that are named by one, in order."""
        matches = (re.fullmatch(rf"(\d+){re.escape(suffix)}", name) for name in self.names(folder))
        return sorted(int(match[1]) for match in matches if match)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A local file to fill. It takes its place in the store when the block ends well."""
        with self._reaching(f"write {name}"):
            if self.folder:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / _PARTIAL).mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder and self.folder / _PARTIAL) as scratch:
                path = Path(scratch) / "file"
                yield path
                if not self.folder:
                    self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
                    self._files.put_file(str(path), self._path(name))
                    return
                path.chmod((self.folder / _PARTIAL).stat().st_mode & 0o666)  # safetensors ignores the umask
                _sync(path)
                _sync(path.replace(self.folder / name).parent)

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """The file, or a local copy of it. Raises FileNotFoundError."""
        with self._reaching(f"read {name}"):
            if self.folder:
                yield self.folder / name
                return
            with tempfile.TemporaryDirectory() as scratch:
                self._files.get_file(self._path(name), f"{scratch}/file")
                yield Path(scratch) / "file"

    def write_json(self, name: str, value: Any) -> None:
        with self.writing(name) as path:
            path.write_text(json.dumps(value))

    def read_json(self, name: str) -> Any:
        """None if there is no such file."""
        with suppress(FileNotFoundError), self._reaching(f"read {name}"):
            content = self._files.cat_file(self._path(name))
            try:
                return json.loads(content)
            except ValueError:
                raise UserError(f"{name} in the store {self.url} is corrupt") from None
        return None

    def create_exclusively(self, name: str, content: bytes) -> None:
        """Raises FileExistsError if another was first."""
        with self._reaching(f"write {name}"):
            self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
            try:
                self._files.pipe_file(self._path(name), content, mode="create")
            except OSError as error:
                if error.errno == errno.EINVAL and self._files.exists(self._path(name)):
                    raise FileExistsError(name) from error  # s3fs knows only AWS's wording of this refusal
                raise

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._reaching(f"delete {name}"):
            self._files.rm_file(self._path(name))

    def delete_partial_files(self) -> None:
        """Those that a killed writer left. Only the store's one writer may call this."""
        if self.folder:
            shutil.rmtree(self.folder / _PARTIAL, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

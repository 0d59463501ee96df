"""The file systems that can hold a store, and how a URL and its options become one."""

import json
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from streamer.secret import reveal

# Each shows a file whole or not at all, lets only one writer create it, and can be shared by threads. The others,
# such as FTP and HDFS, fill a file in place: a server would read half a manifest, and a crash would leave one.
_PROTOCOLS = {"file", "local", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "memory"}


def file_system_of(url: str, options: Mapping[str, Any]) -> tuple[fsspec.AbstractFileSystem, str]:
    """Also gives the URL's path in it."""
    protocol = fsspec.core.split_protocol(url)[0] or "file"
    if protocol not in _PROTOCOLS:
        raise ValueError(
            f"{protocol}:// is not known to write a file whole or not at all; "
            "use a folder, which may be a mounted one, or an s3://, gs:// or az:// URL"
        )
    files, path = fsspec.url_to_fs(url, use_listings_cache=False, **_typed(options))
    return _Memory() if protocol == "memory" else files, path


class _Memory(MemoryFileSystem):
    """fsspec's own shares one open file among its writer and readers, and lets two threads both create it."""

    _writing = threading.Lock()

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite") -> None:
        with self._writing:
            super().pipe_file(path, value, mode)

    def put_file(self, local: str, path: str) -> None:
        self.pipe_file(path, Path(local).read_bytes())

    def get_file(self, path: str, local: str) -> None:
        Path(local).write_bytes(self.cat_file(path))


def _typed(option: Any) -> Any:
    """A config's values are text, and the text "false" would count as true."""
    if isinstance(option, Mapping):
        return {key: _typed(value) for key, value in option.items()}
    if isinstance(option, str) and re.fullmatch(r"true|false|(0|[1-9][0-9]*)(\.[0-9]+)?", option.lower()):
        return json.loads(option.lower())
    return reveal(option)

"""Which files a log consists of."""

import glob
import os
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from streamer.decoding import sql
from streamer.errors import UserError

_FORMATS = {
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["csv", "tsv", "txt"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson"], "lines"),
    "json": "json",
}
_CODECS = {".gz": "gzip", ".zst": "zstd"}
_BLANKS = b"", b"\n", b"\r\n", b'""\n', b'""\r\n'  # as pandas writes a table without columns
_HIDDEN = ".", "_"  # as are checkpoints, markers and unfinished parts


class Paths:
    """Files of one format, in order. `all` and `first` are for DuckDB's readers."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files, self.format = files, _format_of(files[0])
        literals = [sql.literal(glob.escape(str(path))) for path in files]
        self.all, self.first = f"[{', '.join(literals)}]", literals[0]
        self._folder_fields = {part.partition("=")[0].lower() for p in files for part in p.parent.parts if "=" in part}

    @classmethod
    def at(cls, location: str) -> "Paths":
        """From a file, a folder or a glob."""
        named = [Path(location)] if Path(location).exists() else _matching(location)
        files = (file for path in named for file in (_within(path) if path.is_dir() else [path]))
        once: dict[str, Path] = {}
        for file in sorted(files, key=_counting):
            once.setdefault(os.path.realpath(file), file)  # a link such as `latest` leads to a file a second time
        if not (found := list(once.values())):
            raise UserError(f"there is no Parquet, CSV or JSON Lines file at {location}")
        first_format = _format_of(found[0])
        # Skipping events.jsonl.1, say, would lose a part of the log.
        for odd in (path for path in found if _format_of(path) != first_format or not first_format):
            raise UserError(
                f"cannot read {odd}: a log's files must be of one format, and end in .{', .'.join(_FORMATS)} "
                "(then .gz or .zst); a quoted glob can leave others out"
            )
        for broken in (path for path in found if not path.exists()):
            raise UserError(f"{broken} is a link to nothing")
        if not (filled := [path for path in found if not _is_blank(path)]):
            raise UserError(f"{location} is empty")
        return cls(filled)

    def arguments(self, cursor: duckdb.DuckDBPyConnection, reader: str, options: str) -> str:
        """For the reader. A folder named day=2024-05-01 gives a column, unless that would replace the files' own."""
        own = f"{self.all}, {options}, hive_partitioning = false"
        if not self._folder_fields:
            return own
        columns = map(str.lower, cursor.sql(f"FROM {reader}({own})").columns)
        return f"{self.all}, {options}" if self._folder_fields.isdisjoint(columns) else own


def head_of(path: Path, size: int) -> bytes:
    """A file's first bytes, unpacked."""
    try:
        with pa.input_stream(path, _CODECS.get(path.suffix.lower())) as file:
            return file.read(size)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error}") from error


def _is_blank(path: Path) -> bool:
    if not path.stat().st_size:
        return True
    return _format_of(path) == "csv" and head_of(path, 16).removeprefix(BOM_UTF8) in _BLANKS


def _matching(pattern: str) -> list[Path]:
    return [path for path in _glob(pattern) if not _is_hidden(path, beside=Path(pattern))]


def _within(folder: Path) -> list[Path]:
    paths = _glob(f"{glob.escape(str(folder))}/**")
    for log in (path for path in paths if path.name == "_delta_log"):
        raise UserError(f"{log.parent} is a Delta table, whose files may hold deleted rows; export it first")
    return [path for path in paths if not path.is_dir() and not _is_hidden(path, beside=folder)]


def _glob(pattern: str) -> list[Path]:
    return [*map(Path, glob.glob(pattern, recursive=True))]  # noqa: PTH207 (pathlib's follows no links)


def _is_hidden(path: Path, beside: Path) -> bool:
    """What the user has typed out is wanted."""
    return any(part.startswith(_HIDDEN) and "=" not in part for part in path.parts if part not in beside.parts)


def _counting(path: Path) -> list[str]:
    """day_2 comes before day_10, which matters for rows without a time."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path)), str(path)]


def _format_of(path: Path) -> str | None:
    name = path.stem if path.suffix.lower() in _CODECS else path.name
    return _FORMATS.get(name.lower().rpartition(".")[2])

"""The first events of a log, with every field as text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.decoding.ids import hash_ids
from streamer.decoding.messages import named_columns
from streamer.errors import UserError
from streamer.files.log_file import LogFile
from streamer.files.options import Options

MOST_FIELDS = 300
_NUMBER_SAMPLE = 5000


@dataclass(frozen=True)
class Sample:
    columns: dict[str, pa.Array]
    slates: dict[str, int] = field(default_factory=dict)  # how many there are, for each field that their items share

    @classmethod
    def of(cls, log: LogFile, database: duckdb.DuckDBPyConnection, rows: int, header: Sequence[str] = ()) -> "Sample":
        names = [name for name in usable_names(log.field_names(database, header)) if name]
        if not 0 < len(names) <= MOST_FIELDS:
            raise UserError(f"{log.location} has {len(names)} fields; init needs from 1 to {MOST_FIELDS}")
        options = Options(columns=header, numeric=names, as_text=True, limit=rows, optional=names)
        log.load(database, "sampled", names, options)
        table = database.sql("FROM sampled WHERE problem IS NULL").to_arrow_table()
        database.execute("DROP TABLE sampled")
        if not len(table):
            raise UserError(f"{log.location} has no rows that can be read")
        return cls(named_columns(table, names))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: np.ndarray) -> "Sample":
        """Without the fields that those rows lack."""
        taken = {name: values.take(rows) for name, values in self.columns.items()}
        return Sample({name: values for name, values in taken.items() if values.null_count < len(values)})

    @cached_property
    def ids(self) -> dict[str, np.ndarray]:
        return {name: hash_ids(values) for name, values in self.columns.items()}

    @cached_property
    def distinct(self) -> dict[str, int]:
        return {name: len(np.unique(ids[ids != 0])) for name, ids in self.ids.items()}

    def filled(self, name: str) -> float:
        return np.count_nonzero(self.ids[name]) / len(self)

    def texts(self, name: str) -> pa.Array:
        """Some of a field's values, with none missing."""
        return self.columns[name].take(np.flatnonzero(self.ids[name])[:_NUMBER_SAMPLE])

    def share_like(self, name: str, pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(self.texts(name), pattern)).as_py() or 0.0

    def named(self, words: str, among: Iterable[str] | None = None) -> list[str]:
        """The fields that have one of the words, a regular expression, in their names."""
        return [name for name in (self.columns if among is None else among) if has_word(name, words)]


def usable_names(names: Sequence[str]) -> list[str]:
    """Without those of nested objects, and those with a colon, which would be taken for features of Feast."""
    return [name for name in names if ":" not in name and not any(other.startswith(f"{name}.") for other in names)]


def has_word(name: str, words: str) -> bool:
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)
    return any(re.fullmatch(words, part.lower()) for part in parts)

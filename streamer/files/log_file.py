"""Log files as DuckDB tables. DuckDB reads, sorts and spills them, so they may be larger than memory."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from streamer.decoding import sql
from streamer.decoding.messages import field_names, parse_messages
from streamer.decoding.probation import SAMPLE_EVENTS, missing_field
from streamer.errors import UserError
from streamer.files.columns import load_csv, load_parquet, parquet_names
from streamer.files.csv_files import AS_LINES, IRREGULAR, KEEP_BAD_ROWS, add_bad_rows, csv_names
from streamer.files.options import Options
from streamer.files.paths import Paths

BLOCK_ROWS = 65_536


def open_database(folder: Path) -> duckdb.DuckDBPyConnection:
    return sql.connect(temp_directory=str(folder / "spill"), memory_limit="1000MB")


class LogFile:
    """A file, a folder of files or a glob, of one format."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self._paths = Paths.at(self.location)
        self.format = self._paths.format

    @classmethod
    def of_messages(cls, path: Path, location: str) -> "LogFile":
        """A Parquet file with one column, `message`."""
        log = cls(path)
        log.format, log.location = "messages", location
        return log

    def load(
        self, database: duckdb.DuckDBPyConnection, table: str, fields: Sequence[str], options: Options
    ) -> set[str]:
        """Make a table with the columns of `parse_messages`, `origin` and `message`. Returns the fields found.

        `message` is kept for rows that are unreadable.
        """
        with self._reading():
            if self.format == "csv":
                return load_csv(database, self._paths, table, fields, options)
            if self.format == "parquet":
                return load_parquet(database, self._paths, table, fields, options)
            cursor = database.cursor()
            found = self._load_lines(database, cursor, table, fields, options)
            if self.format == "lines":
                add_bad_rows(cursor, table, options.whole_rows)
            return found

    def require(self, stream: str, fields: Iterable[str], found: Collection[str]) -> None:
        for field in (field for field in fields if found and field not in found):
            raise missing_field(stream, field, found, f"not in {self.location}")

    def field_names(self, database: duckdb.DuckDBPyConnection, columns: Sequence[str] = ()) -> list[str]:
        """Those of the first rows."""
        with self._reading():
            if self.format == "csv":
                return list(columns) or csv_names(database, self._paths)
            if self.format == "parquet":
                return parquet_names(database, self._paths)
            messages = database.cursor().sql(self._messages()).limit(SAMPLE_EVENTS).fetchall()
            return sorted(field_names(message for (message,) in messages if message))

    def made_up_header(self, database: duckdb.DuckDBPyConnection) -> list[str]:
        """Names for the columns of a CSV file that has no header. None for any other file."""
        names = self.field_names(database) if self.format == "csv" else []
        return names if all(re.fullmatch(r"column\d+", name) for name in names) else []

    def _messages(self) -> str:
        if self.format == "messages":
            return f"SELECT message FROM read_parquet({self._paths.all})"
        source = f"read_csv({self._paths.all}, {AS_LINES}, {KEEP_BAD_ROWS})"
        if self.format == "json":  # an array, or objects over any number of lines
            objects = f"read_json_objects({self._paths.all}, format = 'auto', hive_partitioning = false)"
            source = f"(SELECT json::VARCHAR AS message FROM {objects})"
        return f"SELECT encode(message) AS message FROM {source} WHERE trim(message) != ''"

    def _load_lines(
        self, database: duckdb.DuckDBPyConnection, cursor: duckdb.DuckDBPyConnection, name: str,
        fields: Sequence[str], options: Options,
    ) -> set[str]:  # fmt: skip
        found: set[str] = set()
        rows = 0

        def parse(messages: pa.Array) -> pa.Table:
            table = parse_messages(messages, fields, options.time_format)
            found.update(name for i, name in enumerate(fields) if table[f"f{i}"].null_count < len(table))
            readable = table["problem"].is_null()
            if not rows and not found.issuperset(fields):
                found.update(field_names(messages.filter(readable)[:SAMPLE_EVENTS].to_pylist(), options.slate))
            kept = messages if options.whole_rows else pc.if_else(readable, None, messages)
            return table.append_column("origin", pa.arange(rows + 1, rows + len(table) + 1)).append_column(
                "message", kept
            )

        database.from_arrow(parse(pa.array([], pa.large_binary()))).create(name)
        for batch in cursor.sql(self._messages() + options.limit_clause).to_arrow_reader(BLOCK_ROWS):
            database.from_arrow(parse(batch["message"].cast(pa.large_binary()))).insert_into(name)
            rows += len(batch)
        return found

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = " ".join(str(error).splitlines()[:2])
            if "sniffing" in cause or "CSV Parser state machine" in cause:  # in its first lines, or further on
                cause = IRREGULAR
            elif isinstance(error, duckdb.ConversionException) and self.format == "parquet":
                cause = f"its files differ in the type of a column ({cause})"
            raise UserError(f"cannot read {self.location}: {cause}") from error

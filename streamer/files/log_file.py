"""Log files as DuckDB tables. DuckDB reads, sorts and spills them, so they may be larger than memory."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from streamer.decoding import sql
from streamer.decoding.messages import field_names, parse_messages
from streamer.decoding.probation import SAMPLE_EVENTS, missing_field
from streamer.errors import UserError
from streamer.files.csv_files import AS_LINES, IRREGULAR, KEEP_BAD_ROWS, Csv, add_bad_rows, loose, title_rows
from streamer.files.paths import Paths

BLOCK_ROWS = 65_536


def open_database(folder: Path) -> duckdb.DuckDBPyConnection:
    return sql.connect(temp_directory=str(folder / "spill"), memory_limit="1000MB")


@dataclass(frozen=True)
class Options:
    time_format: str | None = None
    columns: Sequence[str] = ()  # of a CSV file without a header
    numeric: Collection[str] = ()  # fields that may have decimal commas
    slate: str | None = None
    as_text: bool = False  # typed columns become text, as those of messages are
    whole_rows: bool = False  # `message` is kept for all rows, as JSON
    limit: int | None = None

    @property
    def limit_clause(self) -> str:
        return f" LIMIT {self.limit}" if self.limit else ""


class LogFile:
    """A file, a folder of files or a glob, of one format."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self._paths = Paths(self.location)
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
        cursor = database.cursor()
        with self._reading():
            if self.format in ("lines", "json", "messages"):
                found = self._load_lines(database, cursor, table, fields, options)
            else:
                found = self._load_columns(cursor, table, fields, options)
            if self.format in ("lines", "csv"):
                add_bad_rows(cursor, table, options.whole_rows)
        return found

    def require(self, stream: str, fields: Iterable[str], found: Collection[str]) -> None:
        for field in (field for field in fields if found and field not in found):
            raise missing_field(stream, field, found, f"not in {self.location}")

    def field_names(self, database: duckdb.DuckDBPyConnection, columns: Sequence[str] = ()) -> list[str]:
        """Those of the first rows."""
        with self._reading():
            if self.format == "csv":
                if columns:
                    return list(columns)
                options = f"skip = {title_rows(database, self._paths)}, ignore_errors = true"
                return database.sql(f"FROM read_csv({self._paths.arguments(database, 'read_csv', options)})").columns
            if self.format == "parquet":
                return list(_columns(database.sql(f"FROM {self._parquet(database)}")))
            messages = database.cursor().sql(self._messages()).limit(SAMPLE_EVENTS).fetchall()
            return sorted(field_names(message for (message,) in messages if message))

    def made_up_header(self, database: duckdb.DuckDBPyConnection) -> list[str]:
        """Names for the columns of a CSV file that has no header. None for any other file."""
        names = self.field_names(database) if self.format == "csv" else []
        return names if all(re.fullmatch(r"column\d+", name) for name in names) else []

    def _parquet(self, cursor: duckdb.DuckDBPyConnection) -> str:
        return f"read_parquet({self._paths.arguments(cursor, 'read_parquet', 'union_by_name = true')})"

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

    def _load_columns(
        self, cursor: duckdb.DuckDBPyConnection, name: str, fields: Sequence[str], options: Options
    ) -> set[str]:
        csv = Csv(cursor, self._paths, fields, options.columns) if self.format == "csv" else None
        source = csv.rows if csv else self._parquet(cursor)
        columns = _columns(cursor.sql(f"FROM {source}"))
        found = set(columns)
        selected = []
        for field in fields:
            spellings = [field] if field in columns else [c for c in columns if loose(c) == loose(field)]
            expression, kind = columns[spellings[0]] if len(spellings) == 1 else ("NULL::VARCHAR", "VARCHAR")
            if csv and (field in options.numeric or field == fields[0]):
                expression = csv.with_decimal_point(expression)
            found.update([field] if len(spellings) == 1 else [])
            if kind in ("FLOAT", "DOUBLE") and field not in options.numeric and field != fields[0]:
                self._require_exact_ids(cursor, spellings[0], f"SELECT {expression} AS id FROM {source}", kind)
            if options.as_text or kind.startswith("DECIMAL"):  # Arrow would spell a decimal 0 as 0E-9
                nested = kind.endswith("]") or kind.startswith(("STRUCT", "MAP"))
                expression, kind = f"{'to_json' if nested else ''}({expression})::VARCHAR", "VARCHAR"
            selected.append((expression, kind))
        named = ", ".join(f"{expression} AS f{i}" for i, (expression, _) in enumerate(selected))
        message = "NULL"
        if options.whole_rows:
            # Configured fields go under their configured names, and the other columns as they are.
            taken = {loose(field) for field in fields}
            values = {c: expression for c, (expression, _) in columns.items() if "." not in c and loose(c) not in taken}
            values |= {field: expression for field, (expression, _) in zip(fields, selected, strict=True)}
            message = f"encode(json_object({', '.join(f'{sql.literal(k)}, {v}' for k, v in values.items())})::VARCHAR)"
        # A spreadsheet saves its empty rows as bare separators.
        filled = "" if self.format == "parquet" else "WHERE trim(concat(*COLUMNS(* EXCLUDE (__origin)))) != ''"
        time_ms = sql.time_ms("f0", selected[0][1], options.time_format)
        cursor.execute(f"""
            CREATE TABLE {name} AS
            SELECT *, NULL::VARCHAR AS problem, {time_ms} AS time_ms FROM (
                SELECT {named}, __origin AS origin, {message}::BLOB AS message
                FROM (SELECT *, row_number() OVER () AS __origin FROM {source}{options.limit_clause}) {filled})""")
        return found

    def _require_exact_ids(self, cursor: duckdb.DuckDBPyConnection, column: str, ids: str, kind: str) -> None:
        """One file with floats, as pandas makes of integers with gaps, would round the ids of all others."""
        name = sql.literal(column.rpartition(".")[2])
        as_integers = f"FROM parquet_schema({self._paths.all}) WHERE name = {name} AND type LIKE 'INT%' LIMIT 1"
        rounded = f"FROM ({ids}) WHERE isfinite(id) AND abs(id) >= {2**24 if kind == 'FLOAT' else 2**53} LIMIT 1"
        if self.format == "parquet" and len(cursor.sql(as_integers)) and len(cursor.sql(rounded)):
            raise UserError(f"{column} has long integers in some files of {self.location}, and floats in others")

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


def _columns(relation: duckdb.DuckDBPyRelation) -> dict[str, tuple[str, str]]:
    """The expression and type of each column, and of each field in a struct by its name with dots."""
    columns: dict[str, tuple[str, str]] = {}
    pending: list[tuple[str, str, Any]] = [
        (name, sql.identifier(name), kind) for name, kind in zip(relation.columns, relation.types, strict=True)
    ]
    for name, expression, kind in pending:
        columns.setdefault(name, (expression, str(kind)))
        if kind.id == "struct":
            pending += [(f"{name}.{inner}", f"({expression}).{sql.identifier(inner)}", k) for inner, k in kind.children]
    return columns

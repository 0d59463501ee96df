"""Log files as DuckDB tables. DuckDB reads, sorts and spills them, so they may be larger than memory."""

import glob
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

BLOCK_ROWS = 65_536
_FORMATS = {
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["csv", "tsv", "txt"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson"], "lines"),
    "json": "json",
}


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
        path = Path(location)
        if path.is_dir():
            found = [p for p in path.rglob("*") if _format_of(p) and not p.name.startswith((".", "_"))]
        else:
            found = [path] if path.exists() else [Path(p) for p in glob.glob(self.location, recursive=True)]  # noqa: PTH207
        formats = {_format_of(p) for p in found}
        if not found:
            raise UserError(f"there is no Parquet, CSV or JSON Lines file at {location}")
        if len(formats) > 1 or None in formats:
            raise UserError(f"{location} must be of one format, and end in .{', .'.join(_FORMATS)} (then .gz or .zst)")
        self.format = formats.pop()
        found = [p for p in found if p.stat().st_size]
        if not found:
            raise UserError(f"{location} is empty")
        self._paths = "[" + ", ".join(sql.literal(glob.escape(str(p))) for p in sorted(found)) + "]"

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
                skip = title_rows(database, self._paths)
                source = f"read_csv({self._paths}[1], skip = {skip}, ignore_errors = true)"
                return list(columns) or database.sql(f"FROM {source}").columns
            if self.format == "parquet":
                return list(_columns(database.sql(f"FROM read_parquet({self._paths}, union_by_name = true)")))
            messages = database.cursor().sql(self._messages()).limit(SAMPLE_EVENTS).fetchall()
            return sorted(field_names(message for (message,) in messages if message))

    def made_up_header(self, database: duckdb.DuckDBPyConnection) -> list[str]:
        """Names for the columns of a CSV file that has no header. None for any other file."""
        names = self.field_names(database) if self.format == "csv" else []
        return names if all(re.fullmatch(r"column\d+", name) for name in names) else []

    def _messages(self) -> str:
        if self.format == "messages":
            return f"SELECT message FROM read_parquet({self._paths})"
        source = f"read_csv({self._paths}, {AS_LINES}, {KEEP_BAD_ROWS})"
        if self.format == "json":  # an array, or objects over any number of lines
            source = f"(SELECT json::VARCHAR AS message FROM read_json_objects({self._paths}, format = 'auto'))"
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
        source = csv.rows if csv else f"read_parquet({self._paths}, union_by_name = true)"
        columns = _columns(cursor.sql(f"FROM {source}"))
        found = set(columns)
        selected = []
        for field in fields:
            spellings = [field] if field in columns else [c for c in columns if loose(c) == loose(field)]
            expression, kind = columns[spellings[0]] if len(spellings) == 1 else ("NULL::VARCHAR", "VARCHAR")
            if csv and (field in options.numeric or field == fields[0]):
                expression = csv.with_decimal_point(expression)
            found.update([field] if len(spellings) == 1 else [])
            if options.as_text:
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

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = " ".join(str(error).splitlines()[:2])
            if "sniffing" in cause or "CSV Parser state machine" in cause:  # in its first lines, or further on
                cause = IRREGULAR
            raise UserError(f"cannot read {self.location}: {cause}") from error


def _format_of(path: Path) -> str | None:
    return _FORMATS.get(re.sub(r"\.(gz|zst)$", "", path.name.lower()).rpartition(".")[2])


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

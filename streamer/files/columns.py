"""Parquet and CSV files, whose columns are picked by the names of the fields."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from streamer.decoding import sql
from streamer.errors import UserError
from streamer.files.csv_files import Csv, add_bad_rows, by_header, loose
from streamer.files.options import Options
from streamer.files.paths import Paths


def parquet_names(database: duckdb.DuckDBPyConnection, paths: Paths) -> list[str]:
    return list(_columns(database.sql(f"FROM {_parquet(database, paths)}")))


def load_parquet(
    database: duckdb.DuckDBPyConnection, paths: Paths, table: str, fields: Sequence[str], options: Options
) -> set[str]:
    rows, found = _select(database, paths, fields, options)
    database.execute(f"CREATE TABLE {table} AS {rows}")
    return found


def load_csv(
    database: duckdb.DuckDBPyConnection, paths: Paths, table: str, fields: Sequence[str], options: Options
) -> set[str]:
    found: dict[Path, set[str]] = {}
    for alike in [paths] if options.columns else by_header(paths, fields):
        cursor = database.cursor()  # each has its own table of bad rows
        rows, columns = _select(cursor, alike, fields, options)
        if found:
            [(before,)] = cursor.sql(f"SELECT coalesce(max(origin), 0) FROM {table} WHERE problem IS NULL").fetchall()
            cursor.execute(f"INSERT INTO {table} SELECT * REPLACE (origin + {before} AS origin) FROM ({rows})")
        else:
            cursor.execute(f"CREATE TABLE {table} AS {rows}")
        add_bad_rows(cursor, table, options.whole_rows)
        found[alike.files[0]] = columns
        if options.limit and len(cursor.table(table)) >= options.limit:
            break
    in_any = set().union(*found.values())
    for path, columns in found.items():
        for field in (f for f in fields if f in in_any and f not in columns and f not in options.optional):
            raise UserError(
                f"{path} has no column {field!r}, which other files have. Found: {', '.join(sorted(columns)[:40])}. "
                "A feature that came or went can be listed under impressions.optional"
            )
    return in_any


def _parquet(cursor: duckdb.DuckDBPyConnection, paths: Paths) -> str:
    return f"read_parquet({paths.arguments(cursor, 'read_parquet', 'union_by_name = true')})"


def _select(
    cursor: duckdb.DuckDBPyConnection, paths: Paths, fields: Sequence[str], options: Options
) -> tuple[str, set[str]]:
    """The query for the files' rows, and the fields found."""
    csv = Csv(cursor, paths, fields, options.columns) if paths.format == "csv" else None
    source = csv.rows if csv else _parquet(cursor, paths)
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
            _require_exact_ids(cursor, paths, spellings[0], f"SELECT {expression} AS id FROM {source}", kind)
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
    filled = "WHERE trim(concat(*COLUMNS(* EXCLUDE (__origin)))) != ''" if csv else ""
    time_ms = sql.time_ms("f0", selected[0][1], options.time_format)
    rows = f"""
        SELECT *, NULL::VARCHAR AS problem, {time_ms} AS time_ms FROM (
            SELECT {named}, __origin AS origin, {message}::BLOB AS message
            FROM (SELECT *, row_number() OVER () AS __origin FROM {source}{options.limit_clause}) {filled})"""
    return rows, found


def _require_exact_ids(cursor: duckdb.DuckDBPyConnection, paths: Paths, column: str, ids: str, kind: str) -> None:
    """One file with floats, as pandas makes of integers with gaps, would round the ids of all others."""
    name = sql.literal(column.rpartition(".")[2])
    as_integers = f"SELECT file_name FROM parquet_schema({paths.all}) WHERE name = {name} AND type LIKE 'INT%' LIMIT 1"
    rounded = f"FROM ({ids}) WHERE isfinite(id) AND abs(id) >= {2**24 if kind == 'FLOAT' else 2**53} LIMIT 1"
    for (path,) in cursor.sql(as_integers).fetchall() if paths.format == "parquet" else ():
        if len(cursor.sql(rounded)):
            raise UserError(f"{column} has long integers in some files (such as {path}), and floats in others")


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

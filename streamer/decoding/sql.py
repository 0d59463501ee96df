"""The use of DuckDB that messages and files share."""

import threading

import duckdb
import pyarrow as pa

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_local = threading.local()


def connect(database: str = ":memory:", **settings: str | int) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(database, config={"autoinstall_known_extensions": False, **settings})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def query(statement: str, **columns: pa.Array) -> pa.Table:
    """Run a statement on a table named `input`, in this thread's own connection."""
    if not hasattr(_local, "connection"):
        _local.connection = connect(threads=1)
    input = pa.table(columns)  # noqa: F841 (DuckDB finds it by name)
    return _local.connection.sql(statement).to_arrow_table().combine_chunks()


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def time_ms(column: str, kind: str, time_format: str | None) -> str:
    """Epoch milliseconds from a column of DuckDB type `kind`, or NULL."""
    if kind.startswith(("TIMESTAMP", "DATE")):
        ms = _floor_ms(f"{column}::TIMESTAMPTZ")  # epoch_us takes no zoned nanoseconds, which pandas writes
    elif time_format and time_format not in _MICROSECONDS:
        ms = _floor_ms(f"try_strptime(trim({column}::VARCHAR), {literal(time_format)})")
    else:
        number = f"TRY_CAST({column} AS DOUBLE)"
        # From 1983 to 5138 the four units cannot be confused. Other numbers may be 20240131 or 202401311200.
        scale = _MICROSECONDS[time_format] if time_format else (
            f"CASE WHEN {number} < 1e8 THEN NULL WHEN {number} < 1e11 THEN 1e6 WHEN {number} < 4e11 THEN NULL "
            f"WHEN {number} < 1e14 THEN 1e3 WHEN {number} < 1e17 THEN 1 ELSE 1e-3 END"
        )  # fmt: skip
        ms = f"TRY_CAST(floor(round({number} * {scale}) / 1000) AS BIGINT)"
        if kind == "VARCHAR":
            year_first = rf"regexp_matches({column}, '^\s*\d{{4}}[-/]\d')"
            written = _floor_ms(f"TRY_CAST({column} AS TIMESTAMPTZ)")
            ms = f"coalesce({ms}, CASE WHEN {year_first} THEN {written} END)"
    return ms


def _floor_ms(timestamp: str) -> str:
    """epoch_ms would round up, and so let an event see a feature from just after it."""
    return f"floor(epoch_us({timestamp}) / 1000)::BIGINT"

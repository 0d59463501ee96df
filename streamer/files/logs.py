"""The impressions' and the clicks' files as two DuckDB tables, with a row for each event."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from streamer.config.settings import POSITION, ROW, TELL_APART, Config
from streamer.decoding.layout import Layout, word_ids
from streamer.decoding.probation import missing_field
from streamer.errors import UserError
from streamer.files.log_file import BLOCK_ROWS, LogFile
from streamer.files.options import Options
from streamer.logs import log as logger

_SLATES_AT_A_TIME = 2048

Logs = Mapping[str, LogFile]  # by stream. With a label there are no clicks.


def open_logs(config: Config, impressions: str | Path, clicks: str | Path | None) -> Logs:
    if config.impressions.label:
        if clicks:
            raise UserError("the clicks come from the label column, so --clicks cannot be given too")
        return {"impressions": LogFile(impressions)}
    if clicks is None and not config.told_apart:
        raise UserError(f"give --clicks or --label. Or is {impressions} for both kinds of event? Then {TELL_APART[3:]}")
    return {"impressions": LogFile(impressions), "clicks": LogFile(clicks or impressions)}


def load_logs(
    database: duckdb.DuckDBPyConnection, config: Config, logs: Logs, fields: Mapping[str, Sequence[str]],
    whole_rows: bool = False,
) -> None:  # fmt: skip
    """Each stream's table has the columns of `LogFile.load` for its `fields`, and `position`.

    With `whole_rows`, a slate stays one row.
    """
    shared = len({log.location for log in logs.values()}) < len(logs)
    for name, log in logs.items():
        stream, layout = config.streams[name], Layout(config, name, fields[name], shared, spread=not whole_rows)
        slate = config.impressions.slate if name == "impressions" else None
        options = Options(
            stream.time_format, stream.columns, config.number_features, slate, bool(layout.slate), whole_rows,
            optional=stream.optional,
        )  # fmt: skip
        found = log.load(database, f"logged_{name}", layout.logged, options)
        needed = [field for field in layout.logged if field not in (*stream.optional, ROW, POSITION)]
        log.require(name, (field for field in needed if not slate or field in (stream.time, slate)), found)
        if layout.is_plain:
            database.execute(f"CREATE VIEW {name} AS SELECT *, 0::BIGINT AS position FROM logged_{name}")
            continue
        _lay_out(database, layout)
        if layout.where:
            _account_for_the_rest(database, config, layout, log)
        database.execute(f"DROP TABLE logged_{name}")
        if layout.slate or not slate:
            _require_values(database, layout, [field for field in needed if field != slate], found, log)
        if layout.slate:
            _require_a_key_for_each_item(database, config, layout)
    if config.impressions.label:
        columns = ", ".join(f"f{fields['impressions'].index(f)} AS f{i}" for i, f in enumerate(fields["clicks"]))
        database.execute(f"""
            CREATE VIEW clicks AS SELECT {columns}, problem, time_ms, origin, message, position FROM impressions
            WHERE clicked AND problem IS NULL AND time_ms IS NOT NULL""")


def _lay_out(database: duckdb.DuckDBPyConnection, layout: Layout) -> None:
    logged = f"logged_{layout.stream}"
    batches = database.cursor().table(logged).to_arrow_reader(_SLATES_AT_A_TIME if layout.slate else BLOCK_ROWS)
    database.from_arrow(layout.apply(batches.schema.empty_table())).create(layout.stream)
    for batch in batches:
        database.from_arrow(layout.apply(pa.table(batch))).insert_into(layout.stream)


def _account_for_the_rest(database: duckdb.DuckDBPyConnection, config: Config, layout: Layout, log: LogFile) -> None:
    field = next(iter(layout.where))
    values = (
        f"SELECT f{layout.logged.index(field)}::VARCHAR AS value FROM logged_{layout.stream} WHERE value IS NOT NULL"
    )
    commonest = database.sql(f"SELECT value, count(*) AS n FROM ({values}) GROUP BY 1 ORDER BY n DESC, 1 LIMIT 12")
    found = commonest.to_arrow_table()
    names = [f"{row['value'][:40]!r} ({row['n']:,})" for row in found.to_pylist()]
    if names and not len(database.table(layout.stream).filter("problem IS NULL")):
        raise UserError(f"{layout.stream}.where matches no row of {log.location}, where {field} is {', '.join(names)}")
    taken = pa.array([value for stream in config.streams.values() for value in stream.where.get(field, ())])
    others = list(compress(names, ~np.isin(word_ids(found["value"].combine_chunks()), word_ids(taken))))
    if others and layout.stream == "clicks":
        logger.info("left out the rows of %s where %s is %s", log.location, field, ", ".join(others))


def _require_values(
    database: duckdb.DuckDBPyConnection, layout: Layout, fields: Sequence[str], found: set[str], log: LogFile
) -> None:
    """A field may be in the file, and yet in none of this stream's events."""
    counts = ", ".join(f"count(f{layout.logged.index(field)})" for field in fields)
    events, *filled = database.sql(f"SELECT count(*), {counts} FROM {layout.stream}").fetchall()[0]
    for field in (field for field, count in zip(fields, filled, strict=True) if events and not count):
        if layout.slate or layout.where:
            raise missing_field(layout.stream, field, found - {field}, f"in no {layout.stream} of {log.location}")


def _require_a_key_for_each_item(database: duckdb.DuckDBPyConnection, config: Config, layout: Layout) -> None:
    key = ", ".join(f"f{layout.logged.index(field)}" for field in config.key_of("impressions"))
    sample = "FROM impressions WHERE problem IS NULL LIMIT 10000"
    counts = f"SELECT count(*), count(DISTINCT origin), count(DISTINCT (origin, {key})) FROM ({sample})"
    items, slates, keys = database.sql(counts).fetchall()[0]
    if items > slates == keys:
        raise UserError(f"all items of a slate have the same key; add {config.item} to join.key")

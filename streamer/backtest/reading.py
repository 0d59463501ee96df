"""What a replay's reading process does."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from featurestore.lookup import OfflineLookup
from streamer.backtest.file_source import FileSource
from streamer.backtest.span import ALL_TIME, Span
from streamer.config.settings import ROW, Config
from streamer.decoding.decoder import open_decoders
from streamer.errors import UserError
from streamer.files.log_file import open_database
from streamer.files.logs import Logs, load_logs
from streamer.intake.intake import Intake, Mode
from streamer.intake.stretch import Stretch
from streamer.team import join_readers

_SAMPLED_TIMES = 200_000


class Overview(NamedTuple):
    """What is known before the first event."""

    impressions: int
    sampled_ms: np.ndarray  # the sorted times of a fair sample of them
    key_schema: pa.Schema


class Leg(NamedTuple):
    overview: Overview
    keys: pa.Table  # of the impressions read since the last leg, in the order of `origin`, and then their times
    stretch: Stretch


def read_files(
    config: Config,
    logs: Logs,
    scratch: Path,
    span: Span = ALL_TIME,
    stopping: Callable[[], bool] = lambda: False,
    token: str = "",
) -> Iterator[Leg]:
    decoders = open_decoders(config, OfflineLookup)
    group = join_readers(token)
    fields = {stream: decoder.fields for stream, decoder in decoders.items()}
    with open_database(scratch) as database, (scratch / "rejects.jsonl").open("w") as rejects:
        load_logs(database, config, logs, fields)
        within = "FROM {} WHERE time_ms IS NULL OR (time_ms >= {} AND time_ms < {})"
        events = {stream: within.format(stream, *span.of(config, stream)) for stream in decoders}
        source = FileSource(database, events, decoders, rejects, group)
        if any(rows != source.backlog() for rows in group.gather(source.backlog())):
            raise UserError("the workers do not have the same files")
        key = config.key_of("impressions")
        columns = [f"f{fields['impressions'].index(name)}" for name in key]
        (count,) = source.backlog()["impressions"]
        overview = Overview(
            count, _sample_times(database, events["impressions"], count), _typed(database, columns, key)
        )
        schema = overview.key_schema.append(pa.field("time_ms", pa.int64()))
        for stretch in Intake(config, Mode.REPLAY, decoders, source, stopping, group=group).stretches():
            keys = [pa.table(read.select([*columns, "time_ms"]).columns, schema=schema) for read in source.impressions]
            source.impressions.clear()
            yield Leg(overview, pa.concat_tables([schema.empty_table(), *keys]), stretch)


def _sample_times(database: duckdb.DuckDBPyConnection, events: str, count: int) -> np.ndarray:
    """Evenly spaced in time order, and rounded down to the second."""
    every = count // _SAMPLED_TIMES + 1
    timed = database.sql(events).filter("time_ms >= 0")
    seconds = timed.aggregate("time_ms // 1000 * 1000 AS ms, count(*) AS n").order("ms").fetchnumpy()
    reached = np.cumsum(seconds["n"])
    return seconds["ms"][reached.searchsorted(np.arange(0, reached[-1] if len(reached) else 0, every), side="right")]


def _typed(database: duckdb.DuckDBPyConnection, columns: Sequence[str], names: Sequence[str]) -> pa.Schema:
    """Text that is all plain integers, as from a CSV file, becomes integers."""
    fields = []
    for column, name in zip(columns, names, strict=True):
        kind = database.sql(f"SELECT {column} FROM impressions LIMIT 0").to_arrow_table().schema[0].type
        other = f"FROM impressions WHERE coalesce(TRY_CAST({column} AS BIGINT)::VARCHAR, '') != {column} LIMIT 1"
        if pa.types.is_string(kind) and not len(database.sql(other)):
            kind = pa.int64()
        fields.append(pa.field("row" if name == ROW else name, kind))
    return pa.schema(fields)

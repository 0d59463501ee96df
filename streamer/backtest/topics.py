"""Copies a span of the topics to files. It joins no group and commits nothing."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.backtest.span import Span
from streamer.config.settings import Config
from streamer.decoding.decoder import MAX_AHEAD_MS
from streamer.decoding.layout import Layout
from streamer.files.log_file import LogFile
from streamer.files.logs import Logs
from streamer.intake.clocks import TopicClocks
from streamer.kafka.clients import topic_of
from streamer.kafka.source import KafkaSource
from streamer.logs import log

_SCHEMA = pa.schema({"message": pa.large_binary()})


def copy_topics(config: Config, span: Span, folder: Path, most: int | None = None) -> tuple[Logs, Span]:
    """It stops after about `most` messages of each stream. Also gives the part of the span that has all its clicks."""
    spans = {stream: span.of(config, stream) for stream in config.streams}
    layouts = {s: Layout(config, s, [c.time], config.shares_a_topic, spread=False) for s, c in config.streams.items()}
    clocks = {stream: TopicClocks(config.join.lateness_ms, config.join.idle_ms) for stream in spans}
    copied = dict.fromkeys(spans, 0)
    from_ms = spans["clicks"].from_ms if span.from_ms > 0 else None
    with ExitStack() as stack:
        source = stack.enter_context(closing(KafkaSource(config, layouts, None, follow=False, from_ms=from_ms)))
        writers = {s: stack.enter_context(pq.ParquetWriter(folder / f"{s}.parquet", _SCHEMA)) for s in spans}
        log.info("copying up to %s messages from the topics", f"{sum(map(sum, source.backlog().values())):,}")
        for stream, partitions in source.partitions().items():
            clocks[stream].grow(partitions)

        def passed(stream: str) -> list[int]:
            # An event that is written more than a window after its time would be late for the daemon too.
            beyond = clocks[stream].clocks > spans[stream].to_ms + config.join.window_ms + config.join.lateness_ms
            return np.flatnonzero(beyond | (most is not None and copied[stream] >= most)).tolist()

        while any(len({*source.ended()[s], *passed(s)}) < count for s, count in source.partitions().items()):
            for block in source.read({stream: passed(stream) for stream in spans}):
                time_ms, received_ms = block.table["time_ms"].fill_null(-1).to_numpy(), block.numbers("received_ms")
                timed = (time_ms >= 0) & (time_ms <= received_ms + MAX_AHEAD_MS)
                clocks[block.stream].observe(block.numbers("partition")[timed], time_ms[timed], 0)
                first, last = spans[block.stream]
                time_ms = np.where(timed, time_ms, received_ms)
                kept = block.table.select(["message"]).filter((time_ms >= first) & (time_ms < last))
                writers[block.stream].write(kept)
                copied[block.stream] += len(kept)
    logs = {s: LogFile.of_messages(folder / f"{s}.parquet", f"the {s} of topic {topic_of(config, s)}") for s in spans}
    return logs, span._replace(from_ms=max(span.from_ms, source.clicks_whole_ms))

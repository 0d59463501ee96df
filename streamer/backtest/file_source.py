"""Two log files as a source: each is in time order, with a partition for each worker."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import duckdb
import numpy as np
import pyarrow as pa

from models.group import Group
from streamer.decoding.decoder import Block, Decoder, Reject
from streamer.decoding.probation import SAMPLE_EVENTS, Probation
from streamer.events import START_OF_TIME
from streamer.files.log_file import BLOCK_ROWS
from streamer.intake.timeline import Partitions
from streamer.units import now_ms


class FileSource:
    """`events` has a query for each stream, on the tables of `load_logs`.

    An event's `origin` is its place in time order, from 1, whatever the features.
    In worker 0, `impressions` collects those read.
    """

    clicks_whole_ms = START_OF_TIME

    def __init__(
        self, database: duckdb.DuckDBPyConnection, events: Mapping[str, str], decoders: Mapping[str, Decoder],
        rejects: TextIO, group: Group,
    ) -> None:  # fmt: skip
        self._database, self._rejects, self._group = database, rejects, group
        self._started_ms = now_ms()
        for stream, decoder in decoders.items():
            # In time order, rows without a time come together. The file's own order gives a fair sample.
            probation = Probation(stream, decoder.fields, decoder.fields[1:])
            for block in self._blocks(stream, f"{events[stream]} LIMIT {SAMPLE_EVENTS}"):
                probation.watch(block, decoder.decode(block).rejects)
            probation.judge(caught_up=True, last_chance=True)
        in_order = "ORDER BY time_ms NULLS LAST, origin, position"
        self._readers = {stream: self._blocks(stream, f"{query} {in_order}") for stream, query in events.items()}
        self._reached_ms = dict.fromkeys(decoders, 0)
        self._left = {stream: len(database.sql(query)) for stream, query in events.items()}
        self.impressions: list[pa.Table] = []

    def _blocks(self, stream: str, query: str) -> Iterator[Block]:
        serial = 1
        for batch in self._database.cursor().sql(query).to_arrow_reader(BLOCK_ROWS):
            table = pa.table(batch).append_column("partition", pa.array(np.full(len(batch), self._group.rank)))
            table = table.append_column("received_ms", pa.array(np.full(len(batch), self._started_ms)))
            yield Block(stream, table, first_serial=serial)
            serial += len(batch)

    def partitions(self) -> dict[str, int]:
        return dict.fromkeys(self._reached_ms, self._group.size)

    def ended(self) -> Partitions:
        return {stream: [] if stream in self._readers else [self._group.rank] for stream in self._reached_ms}

    def backlog(self) -> dict[str, list[int]]:
        return {stream: [rows] for stream, rows in self._left.items()}

    def read(self, paused: Partitions) -> list[Block]:
        wanted = [stream for stream in self._readers if self._group.rank not in paused[stream]]
        if not wanted:
            return []
        stream = min(wanted, key=self._reached_ms.__getitem__)
        block = next(self._readers[stream], None)
        if block is None:
            del self._readers[stream]
            return []
        self._reached_ms[stream] = block.table["time_ms"][-1].as_py() or self._reached_ms[stream]
        self._left[stream] -= len(block.table)
        if stream == "impressions" and not self._group.rank:
            self.impressions.append(block.table)
        first, last = (len(block.table) * rank // self._group.size for rank in (self._group.rank, self._group.rank + 1))
        return [Block(stream, block.table[first:last], first_serial=(block.first_serial or 0) + first)]

    def reject(self, rejects: Sequence[Reject]) -> None:
        for reject in rejects:
            record = {"stream": reject["stream"], "row": reject["offset"]}
            print(json.dumps(record | {name: reject[name] for name in ("reason", "message")}), file=self._rejects)

    def offsets(self) -> None:
        return None

"""Two log files as a source: each is one partition, in time order."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import duckdb
import numpy as np
import pyarrow as pa

from streamer.config import Config
from streamer.decoding import Block, Decoder, Reject
from streamer.probation import SAMPLE_EVENTS, Probation
from streamer.tables import BLOCK_ROWS, LogFile
from streamer.timeline import Partitions
from streamer.units import now_ms


def load_logs(
    database: duckdb.DuckDBPyConnection, config: Config, logs: Mapping[str, LogFile],
    fields: Mapping[str, Sequence[str]], whole_rows: bool = False,
) -> None:  # fmt: skip
    for name, stream in config.streams.items():
        logs[name].load(
            database, name, fields[name], stream.time_format,
            optional=stream.optional, numeric=config.number_features, whole_rows=whole_rows,
        )  # fmt: skip


class FileSource:
    """Reads the tables that `load_logs` made."""

    def __init__(self, database: duckdb.DuckDBPyConnection, decoders: Mapping[str, Decoder], rejects: TextIO) -> None:
        self._database, self._rejects = database, rejects
        self._started_ms = now_ms()
        for stream, decoder in decoders.items():
            # In time order, rows without a time come together. The file's own order gives a fair sample.
            probation = Probation(stream, decoder.fields, decoder.fields[1:])
            for block in self._blocks(stream, f"LIMIT {SAMPLE_EVENTS}"):
                probation.watch(block, decoder.decode(block)[2])
            probation.judge(caught_up=True, last_chance=True)
        self._readers = {stream: self._blocks(stream, "ORDER BY time_ms NULLS LAST") for stream in decoders}
        self._reached_ms = dict.fromkeys(decoders, 0)
        self._left = {stream: len(database.table(stream)) for stream in decoders}

    def _blocks(self, stream: str, clause: str) -> Iterator[Block]:
        for batch in self._database.cursor().sql(f"FROM {stream} {clause}").to_arrow_reader(BLOCK_ROWS):
            partitions, received_ms = np.zeros(len(batch), np.int64), np.full(len(batch), self._started_ms)
            messages = batch["message"].cast(pa.large_binary())
            yield Block(stream, pa.table(batch), partitions, batch["origin"].to_numpy(), received_ms, messages)

    def partitions(self) -> dict[str, int]:
        return dict.fromkeys(self._reached_ms, 1)

    def ended(self) -> Partitions:
        return {stream: [] if stream in self._readers else [0] for stream in self._reached_ms}

    def backlog(self) -> dict[str, list[int]]:
        return {stream: [rows] for stream, rows in self._left.items()}

    def read(self, paused: Partitions) -> list[Block]:
        wanted = [stream for stream in self._readers if not paused[stream]]
        if not wanted:
            return []
        stream = min(wanted, key=self._reached_ms.__getitem__)
        block = next(self._readers[stream], None)
        if block is None:
            del self._readers[stream]
            return []
        self._reached_ms[stream] = block.table["time_ms"][-1].as_py() or self._reached_ms[stream]
        self._left[stream] -= len(block.table)
        return [block]

    def reject(self, rejects: Sequence[Reject]) -> None:
        for reject in rejects:
            record = {"stream": reject["stream"], "row": reject["offset"]}
            print(
                json.dumps(record | {name: reject[name] for name in ("reason", "message")}),
                file=self._rejects,
            )

    def offsets(self) -> None:
        return None

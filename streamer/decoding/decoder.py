"""Blocks of rows, from a topic or a file, to events and rejects."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.lookup import Lookup, Timing
from featurestore.view import View, import_feast_lightly
from models.samples import Samples
from streamer.config.settings import Config
from streamer.decoding.encoder import Encoder, Problems
from streamer.decoding.ids import hash_ids, identify
from streamer.decoding.messages import named_columns
from streamer.events import Events

MAX_AHEAD_MS = 3_600_000
_REJECTED_BYTES = 10_000  # of a message that is copied into its reject

Reject = dict[str, Any]


@dataclass
class Block:
    """Rows of one stream, each partition's in their order.

    `table` has f0, f1, ... for the decoder's fields, and the columns below.

        time_ms      null if it cannot be read
        problem      why the row is unreadable, or null
        message      the bytes that it came from, where they were kept
        partition    int64
        origin       its offset, or its row in a file
        position     in its slate, from 0
        received_ms  its time must not be far ahead of this
    """

    stream: str
    table: pa.Table
    first_serial: int | None = None  # if given, events are known by numbers from here on, and not by `origin`
    skipped: int = 0  # messages that `where` left out

    def numbers(self, column: str) -> np.ndarray:
        return self.table[column].to_numpy()


class Decoded(NamedTuple):
    events: Events
    partitions: np.ndarray
    leading: np.ndarray  # is each event the first of its message?
    rejects: list[Reject]


def stream_fields(config: Config, stream: str, features: Sequence[str] = ()) -> list[str]:
    """The fields to read from a stream, the time first."""
    return list(dict.fromkeys([config.streams[stream].time, *config.key_of(stream), *features]))


class Decoder:
    """Clicks have no features, and so no encoder."""

    def __init__(self, config: Config, stream: str, encoder: Encoder | None) -> None:
        self._stream, self._key, self._encoder = stream, config.key_of(stream), encoder
        self.example_key: str | None = None
        self.fields = stream_fields(config, stream, encoder.fields if encoder else ())

    def feast_usage(self) -> dict[str, dict[str, int]]:
        return {view.name: dict(view.usage) for view in self._encoder.views} if self._encoder else {}

    def decode(self, block: Block) -> Decoded:
        columns = named_columns(block.table, self.fields)
        time_ms = block.table["time_ms"].fill_null(-1).to_numpy()
        key = identify([columns[name] for name in self._key])
        unreadable = block.table["problem"].is_valid().to_numpy(zero_copy_only=False)
        bad = unreadable | (time_ms < 0) | (time_ms > block.numbers("received_ms") + MAX_AHEAD_MS) | (key == 0)
        problems = self._explain(np.flatnonzero(bad), block, columns)
        good = np.flatnonzero(~bad)
        samples = Samples.empty(len(good), 0)
        if self._encoder and len(good):
            kept = {name: column.take(good) for name, column in columns.items()} if problems else columns
            samples, bad_values = self._encoder.encode(kept, time_ms[good])
            if bad_values:
                problems |= {int(good[row]): reason for row, reason in bad_values.items()}
                fine = np.delete(np.arange(len(good)), list(bad_values))
                good, samples = good[fine], samples[fine]
        if len(good):
            self.example_key = ", ".join(f"{name}={str(columns[name][good[-1]])[:80]!r}" for name in self._key)
        origins = block.numbers("origin")[good] if block.first_serial is None else block.first_serial + good
        events, leading = Events.of(time_ms[good], key[good], origins, samples), block.numbers("position")[good] == 0
        return Decoded(events, block.numbers("partition")[good], leading, self._rejects(problems, block, columns))

    def _explain(self, rows: np.ndarray, block: Block, columns: dict[str, pa.Array]) -> Problems:
        if not len(rows):
            return {}
        table, time = block.table.take(rows), self.fields[0]
        missing = np.array([hash_ids(columns[name].take(rows)) == 0 for name in self._key])
        times = zip(table["f0"].cast(pa.string()).to_pylist(), table["time_ms"].to_pylist(), strict=True)
        reasons = table["problem"].to_pylist()
        for i, (text, time_ms) in enumerate(times):
            if reasons[i]:
                continue
            if text is None:
                reasons[i] = f"the time field {time!r} is missing"
            elif time_ms is None or time_ms < 0:
                reasons[i] = (
                    f"{time} is {text[:80]!r}, which is no ISO 8601 time and no epoch number of a sure unit; "
                    f"{self._stream}.time_format can name a unit (s, ms, us, ns) or a pattern (%d/%m/%Y %H:%M:%S)"
                )
            elif missing[:, i].any():
                reasons[i] = f"the key field {self._key[missing[:, i].argmax()]!r} is missing"
            else:
                reasons[i] = f"{time} is {text!r}, over an hour in the future"
        return dict(zip(rows.tolist(), reasons, strict=True))

    def _rejects(self, problems: Problems, block: Block, columns: dict[str, pa.Array]) -> list[Reject]:
        if not problems:
            return []
        rows = np.array(sorted(problems), np.int64)
        table = block.table.select(["message", "partition", "origin", "problem"]).take(rows)
        messages = pc.binary_slice(table["message"], 0, _REJECTED_BYTES).to_pylist()
        places = zip(
            table["partition"].to_pylist(), table["origin"].to_pylist(), table["problem"].to_pylist(), strict=True
        )
        rejects = []
        for row, message, (partition, offset, unreadable) in zip(rows.tolist(), messages, places, strict=True):
            if message is None:
                values = {name: column[row].as_py() for name, column in columns.items() if column[row].is_valid}
                message = (
                    json.dumps(values, default=str).encode()[:_REJECTED_BYTES] if values or not unreadable else b""
                )
            rejects.append(
                {
                    "stream": self._stream,
                    "partition": partition,
                    "offset": offset,
                    "reason": problems[row],
                    "message": message.decode(errors="backslashreplace"),
                }
            )
        return rejects


def decoders_for(config: Config, encoder: Encoder) -> dict[str, Decoder]:
    return {name: Decoder(config, name, encoder if name == "impressions" else None) for name in config.streams}


def open_decoders(config: Config, lookup: Callable[[View, Timing], Lookup]) -> dict[str, Decoder]:
    """In the reading process."""
    if any(":" in name for name in config.kinds):
        import_feast_lightly()
    return decoders_for(config, Encoder(config.kinds, config.feast, lookup))

"""Partitions to blocks. With cores to spare, several processes each take a share of the partitions."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait

import numpy as np
import pyarrow as pa
from kafka import TopicPartition

from models.process import usable_cores
from streamer.config.settings import Config
from streamer.decoding.decoder import Block
from streamer.decoding.layout import Layout
from streamer.decoding.messages import parse_messages
from streamer.intake.child import Child, as_sendable
from streamer.kafka.clients import topic_of
from streamer.kafka.fetchers import Fetcher, open_fetcher
from streamer.units import now_ms

Place = tuple[str, int]  # a stream and a partition
Reached = dict[Place, int]  # the next offset to read


class Share:
    """It keeps no offsets that count: each call says where to read. It cannot hold two streams of one topic."""

    def __init__(self, config: Config, layouts: Mapping[str, Layout]) -> None:
        self._config, self._layouts = config, layouts
        self._fetcher: Fetcher | None = None
        self._reached: Reached = {}

    def read(self, offsets: Reached, paused: Collection[Place]) -> tuple[list[Block], Reached]:
        partitions = {place: TopicPartition(topic_of(self._config, place[0]), place[1]) for place in offsets}
        if self._fetcher is None or offsets != self._reached:
            self.close()
            self._fetcher = open_fetcher(self._config)
            self._fetcher.assign({partitions[place]: offset for place, offset in offsets.items()})
        tables, positions = self._fetcher.fetch([partitions[place] for place in offsets if place in paused])
        self._reached = {place: positions[partition] for place, partition in partitions.items()}
        streams = {partition.topic: stream for (stream, _), partition in partitions.items()}
        return [_block(self._layouts[streams[topic]], table) for topic, table in tables.items()], self._reached

    def close(self) -> None:
        if self._fetcher:
            self._fetcher.close()
        self._fetcher = None


def _block(layout: Layout, records: pa.Table) -> Block:
    table = parse_messages(records["message"].combine_chunks(), layout.logged, layout.time_format)
    for name in ("message", "partition", "origin"):
        table = table.append_column(name, records[name])
    # A producer with a wrong clock stamps the record wrongly too.
    stamps, now = records["stamp_ms"].to_numpy(), now_ms()
    table = table.append_column("received_ms", pa.array(np.where(stamps > 0, np.minimum(stamps, now), now)))
    table = layout.apply(table)
    return Block(layout.stream, table, skipped=max(len(records) - len(table), 0))


class SharedOut:
    """Reads as one `Share` does, with a process for each. They fetch on while the caller decodes."""

    def __init__(self, config: Config, layouts: Mapping[str, Layout], readers: int, workers: int) -> None:
        self._work = partial(_serve, Share(config, layouts))
        self._readers, self._workers, self._apart = readers, workers, config.shares_a_topic
        self._children: dict[tuple[str, int], Child] = {}
        self._asked: dict[tuple[str, int], Reached] = {}

    def read(self, offsets: Reached, paused: Collection[Place]) -> tuple[list[Block], Reached]:
        shares: dict[tuple[str, int], Reached] = {}
        for (stream, number), offset in offsets.items():
            name = stream if self._apart else "", number // self._workers % self._readers
            shares.setdefault(name, {})[stream, number] = offset
        for name in shares.keys() - self._asked.keys():
            self._ask(name, shares[name], paused)
        blocks, reached = [], dict(offsets)
        ready = wait([child.pipe for child in self._children.values()])
        for name in [name for name, child in self._children.items() if child.pipe in ready]:
            found, share = self._children[name].receive()
            # An answer to offsets that have changed since is dropped, and those rows are read again.
            if self._asked[name] == shares[name]:
                blocks += found
                shares[name] = share
                reached |= share
            self._ask(name, shares[name], paused)
        return blocks, reached

    def _ask(self, name: tuple[str, int], offsets: Reached, paused: Collection[Place]) -> None:
        if name not in self._children:
            self._children[name] = Child(self._work)
        with suppress(OSError):  # a child that has died says so when its answer is due
            self._children[name].pipe.send((offsets, paused))
        self._asked[name] = offsets

    def close(self) -> None:
        for child in self._children.values():
            child.close()
        self._children, self._asked = {}, {}


def open_shares(config: Config, layouts: Mapping[str, Layout], workers: int) -> Share | SharedOut:
    # Decoding and training each want a core, and the rest of the host needs some too.
    readers = config.reading.readers or max(min((usable_cores() - 2) // 2, 8), 1)
    is_busy = config.reading.readers is None and config.feast and usable_cores() > 1  # Feast is as slow as the client
    is_apart = readers > 1 or config.shares_a_topic or is_busy
    return SharedOut(config, layouts, readers, workers) if is_apart else Share(config, layouts)


def _serve(share: Share, pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        while request := pipe.recv():
            try:
                answer: object = share.read(*request)
            except Exception as error:
                answer = as_sendable(error)
            pipe.send(answer)

"""The two event topics as a source, and the topic that takes their rejects."""

import time
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from streamer.alarms import log
from streamer.config import Config
from streamer.decoding import Block, Reject
from streamer.errors import UnavailableError, UserError, suggestion
from streamer.kafka_clients import TIMEOUT_MS, Kafka, partitions_of, send_json, topic_of
from streamer.messages import parse_messages
from streamer.timeline import Partitions
from streamer.units import now_ms

_POLL_MS = 100
_ENDS_EVERY_S, _PARTITIONS_EVERY_S = 0.25, 3.0
_FETCH = {"max_poll_records": 200_000, "fetch_max_bytes": 16 << 20, "fetch_max_wait_ms": _POLL_MS}

Offsets = dict[str, list[int]]  # by stream and partition: the next one to read


class KafkaSource:
    """With `follow` off, the topics end where they did at the start."""

    def __init__(
        self, config: Config, fields: Mapping[str, Sequence[str]], offsets: Offsets | None,
        *, follow: bool, skip_lost: bool,
    ) -> None:  # fmt: skip
        self._config, self._fields = config, fields
        self._follow, self._skip_lost = follow, skip_lost
        self._kafka = Kafka(config)
        self._topics = {stream: topic_of(config, stream) for stream in config.streams}
        self._offsets: Offsets = offsets or {stream: [] for stream in self._topics}
        self._ends: dict[TopicPartition, int] = {}
        self._ends_at = self._partitions_at = 0.0
        self._partitions_at_ms = dict.fromkeys(self._topics, 0)
        self._consumer: KafkaConsumer | None = None
        self._producer: KafkaProducer | None = None
        with self._kafka.reaching("read the topics"):
            self._connect()

    def partitions(self) -> dict[str, int]:
        return {stream: len(offsets) for stream, offsets in self._offsets.items()}

    def ended(self) -> Partitions:
        return {
            stream: [n for n, at in enumerate(self._offsets[stream]) if at >= self._ends.get((topic, n), at + 1)]
            for stream, topic in self._topics.items()
        }

    def backlog(self) -> dict[str, list[int]]:
        return {
            stream: [max(self._ends.get((topic, n), 0) - at, 0) for n, at in enumerate(self._offsets[stream])]
            for stream, topic in self._topics.items()
        }

    def read(self, paused: Partitions) -> list[Block]:
        offsets = self._offsets
        with self._kafka.reaching("read the topics"):
            try:
                consumer = self._consumer or self._connect()
                polled = self._poll(consumer, paused)
                blocks = [self._block(stream, records) for stream, records in polled.items() if records]
                if self._follow:
                    self._refresh(consumer, blocks)
            except (KafkaError, UnavailableError):
                # A consumer whose poll has raised cannot be trusted again. The next one reads these rows anew.
                self.close()
                self._offsets = offsets
                raise
        return blocks

    def _poll(self, consumer: KafkaConsumer, paused: Partitions) -> dict[str, list[Any]]:
        ended = {} if self._follow else self.ended()
        idle = {TopicPartition(t, n) for s, t in self._topics.items() for n in (*paused[s], *ended.get(s, ()))}
        consumer.pause(*(idle - consumer.paused()))
        consumer.resume(*(consumer.paused() - idle))
        batches = consumer.poll(_POLL_MS)
        if not batches and not self._follow:
            consumer.end_offsets(list(consumer.assignment()), TIMEOUT_MS)  # a poll says nothing of an outage
        polled: dict[str, list[Any]] = {stream: [] for stream in self._topics}
        offsets = {}
        for stream, topic in self._topics.items():
            assigned = [TopicPartition(topic, n) for n in range(len(self._offsets[stream]))]
            for partition in assigned:
                polled[stream] += batches.get(partition, ())
            # Transaction markers take offsets too, so the position is asked for.
            offsets[stream] = [consumer.position(partition, TIMEOUT_MS) for partition in assigned]
        if any(None in positions for positions in offsets.values()):
            raise UnavailableError(f"the Kafka broker {self._kafka.address} did not confirm the read positions")
        self._offsets = offsets
        return polled

    def _block(self, stream: str, records: list[Any]) -> Block:
        def column(name: str) -> np.ndarray:
            return np.fromiter(map(attrgetter(name), records), np.int64, len(records))

        messages = pa.array(list(map(attrgetter("value"), records)), pa.large_binary())
        table = parse_messages(messages, self._fields[stream], self._config.streams[stream].time_format)
        # A producer with a wrong clock stamps the record wrongly too.
        stamps, now = column("timestamp"), now_ms()
        received_ms = np.where(stamps > 0, np.minimum(stamps, now), now)
        return Block(stream, table, column("partition"), column("offset"), received_ms, messages)

    def _connect(self) -> KafkaConsumer:
        consumer = self._consumer = self._kafka.consumer(**_FETCH)
        existing = consumer.topics()
        for stream, topic in self._topics.items():
            if topic not in existing:
                error = UnavailableError if self._ends else UserError
                hint = f"; {suggestion(topic, existing)}" if existing else ""
                raise error(f"{stream}.topic: the broker {self._kafka.address} has no topic {topic!r}{hint}")
        self._assign(consumer)
        return consumer

    def _refresh(self, consumer: KafkaConsumer, blocks: list[Block]) -> None:
        now = time.monotonic()
        reached_ms = {block.stream: pc.max(block.table["time_ms"]).as_py() or 0 for block in blocks}
        # A new partition must be known before the loop passes its first events, however fast event time runs.
        leap_ms = max((abs(ms - self._partitions_at_ms[stream]) for stream, ms in reached_ms.items()), default=0)
        if now - self._partitions_at > _PARTITIONS_EVERY_S or leap_ms > self._config.join.lateness_ms / 2:
            consumer.topics()
            self._partitions_at = now
            self._partitions_at_ms |= reached_ms
            if any(len(partitions_of(consumer, t)) > len(self._offsets[s]) for s, t in self._topics.items()):
                self._assign(consumer)
        if now - self._ends_at > _ENDS_EVERY_S:
            self._ends, self._ends_at = consumer.end_offsets(list(consumer.assignment()), TIMEOUT_MS), now

    def _assign(self, consumer: KafkaConsumer) -> None:
        by_stream = {stream: partitions_of(consumer, topic) for stream, topic in self._topics.items()}
        everything = [partition for partitions in by_stream.values() for partition in partitions]
        consumer.assign(everything)
        firsts, ends = (
            consumer.beginning_offsets(everything, TIMEOUT_MS),
            consumer.end_offsets(everything, TIMEOUT_MS),
        )
        lost = []
        for stream, partitions in by_stream.items():
            saved = self._offsets[stream]
            if len(partitions) < len(saved):
                raise UserError(f"topic {self._topics[stream]!r} has fewer partitions than the snapshot knows")
            saved += [firsts[partition] for partition in partitions[len(saved) :]]
            for number, partition in enumerate(partitions):
                if not firsts[partition] <= saved[number] <= ends[partition]:
                    lost.append(_describe_loss(partition, saved[number], firsts[partition], ends[partition]))
                    saved[number] = firsts[partition]
                consumer.seek(partition, saved[number])
        if lost and not self._skip_lost:
            raise UserError(f"events are lost: {'; '.join(lost)}. Run with --skip-lost to go on without them")
        if lost:
            log.warning("going on without lost events: %s", "; ".join(lost))
        if self._follow or not self._ends:
            self._ends = ends

    def reject(self, rejects: Sequence[Reject]) -> None:
        topic = self._config.rejects.topic
        with self._kafka.reaching(f"write to the topic {topic!r}"):
            if self._producer is None:
                self._kafka.create_topic(topic)
                self._producer = self._kafka.producer(linger_ms=5, batch_size=1 << 18)
            sent = [send_json(self._producer, topic, {"topic": self._topics[r["stream"]], **r}) for r in rejects]
            for future in sent:
                future.get(3 * TIMEOUT_MS / 1000)

    def offsets(self) -> Offsets:
        return {stream: list(offsets) for stream, offsets in self._offsets.items()}

    def close(self) -> None:
        if self._consumer:
            self._consumer.close(timeout_ms=1000)
        self._consumer = None


def _describe_loss(partition: TopicPartition, saved: int, first: int, end: int) -> str:
    where = f"partition {partition.partition} of {partition.topic!r}"
    if saved < first:
        return f"offsets {saved} to {first - 1} of {where} were deleted before they were read"
    return f"{where} ends at offset {end}, before the saved {saved}, so it was cut or made anew"

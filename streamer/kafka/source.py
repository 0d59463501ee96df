"""The two event topics as a source, and the topic that takes their rejects."""

import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow.compute as pc
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from models.group import ALONE, Group
from streamer.config.settings import Config
from streamer.decoding.decoder import MAX_AHEAD_MS, Block, Reject
from streamer.decoding.layout import Layout
from streamer.errors import UnavailableError, UserError, suggestion
from streamer.events import START_OF_TIME
from streamer.intake.timeline import Partitions
from streamer.kafka.clients import TIMEOUT_MS, Kafka, partitions_of, send_json, topic_of
from streamer.kafka.shares import open_shares
from streamer.logs import log
from streamer.units import format_time

_ENDS_EVERY_S, _PARTITIONS_EVERY_S, _IDLE_S = 0.25, 3.0, 0.02

Offsets = dict[str, list[int]]  # by stream and partition: the next one to read


class KafkaSource:
    """With `follow` off, the topics end where they did at the start.

    Without `offsets`, reading begins early enough for every event from `from_ms` on, or else at the topics' start.
    """

    def __init__(
        self, config: Config, layouts: Mapping[str, Layout], offsets: Offsets | None,
        *, follow: bool, skip_lost: bool = False, from_ms: int | None = None, group: Group = ALONE,
    ) -> None:  # fmt: skip
        self._config, self._from_ms, self._group = config, from_ms, group
        self._shares = open_shares(config, layouts, group.size)
        self._follow, self._skip_lost = follow, skip_lost
        self._kafka = Kafka(config)
        self._topics = {stream: topic_of(config, stream) for stream in config.streams}
        self._offsets: Offsets = offsets or {stream: [] for stream in self._topics}
        self._ends: dict[TopicPartition, int] = {}
        self._ends_at = self._partitions_at = 0.0
        self._partitions_at_ms = dict.fromkeys(self._topics, 0)
        self.clicks_whole_ms = START_OF_TIME
        self._cut: set[int] = set()  # partitions of clicks that have lost their start, until one is read
        self._consumer: KafkaConsumer | None = None  # for asking about the topics alone
        self._producer: KafkaProducer | None = None
        with self._kafka.reaching("read the topics"):
            self._connect()

    def partitions(self) -> dict[str, int]:
        return {stream: len(offsets) for stream, offsets in self._offsets.items()}

    def _own(self, stream: str) -> Iterable[tuple[int, int]]:
        """This worker's partitions and their offsets. Its offsets of the others mean nothing."""
        return list(enumerate(self._offsets[stream]))[self._group.rank :: self._group.size]

    def ended(self) -> Partitions:
        return {
            stream: [n for n, at in self._own(stream) if at >= self._ends.get((topic, n), at + 1)]
            for stream, topic in self._topics.items()
        }

    def backlog(self) -> dict[str, list[int]]:
        backlog = {stream: [0] * count for stream, count in self.partitions().items()}
        for stream, topic in self._topics.items():
            for number, at in self._own(stream):
                backlog[stream][number] = max(self._ends.get((topic, number), 0) - at, 0)
        return backlog

    def read(self, paused: Partitions) -> list[Block]:
        offsets = self._offsets
        with self._kafka.reaching("read the topics"):
            try:
                consumer = self._consumer or self._connect()
                blocks = self._fetch(paused)
                if self._follow:
                    self._refresh(consumer, blocks)
                elif not blocks and time.monotonic() - self._ends_at > _ENDS_EVERY_S:
                    self._ends_at = time.monotonic()
                    consumer.end_offsets(list(self._ends), TIMEOUT_MS)  # an empty fetch says nothing of an outage
            except (KafkaError, UnavailableError):
                # A client that has raised cannot be trusted again. The next one reads these rows anew.
                self.close()
                self._offsets = offsets
                raise
        for block in (block for block in blocks if self._cut and block.stream == "clicks"):
            self._note_cuts(block)
        return blocks

    def _note_cuts(self, clicks: Block) -> None:
        """Retention cuts each partition at a time of its own. Before the last of those, only some clicks are left."""
        time_ms = np.minimum(clicks.table["time_ms"].fill_null(-1).to_numpy(), clicks.numbers("received_ms"))
        partitions, firsts = np.unique(clicks.numbers("partition")[time_ms >= 0], return_index=True)
        for partition, first_ms in zip(partitions.tolist(), time_ms[time_ms >= 0][firsts].tolist(), strict=True):
            if partition in self._cut:
                self._cut.remove(partition)
                self.clicks_whole_ms = max(self.clicks_whole_ms, first_ms)
                if not self._cut:
                    log.info(
                        "Kafka has deleted some clicks from before %s, so earlier impressions are not trained on",
                        format_time(self.clicks_whole_ms),
                    )

    def _fetch(self, paused: Partitions) -> list[Block]:
        ended = {} if self._follow else self.ended()
        idle = {(stream, n) for stream in self._topics for n in (*paused[stream], *ended.get(stream, ()))}
        places = {(stream, n): at for stream in self._topics for n, at in self._own(stream)}
        if self._group.size > 1 and idle >= places.keys():
            time.sleep(_IDLE_S)  # the others wait for this worker's round
            return []
        blocks, reached = self._shares.read(places, idle)
        self._offsets = {s: [reached.get((s, n), at) for n, at in enumerate(own)] for s, own in self._offsets.items()}
        return blocks

    def _connect(self) -> KafkaConsumer:
        consumer = self._consumer = self._kafka.consumer()
        existing = consumer.topics()
        for stream, topic in self._topics.items():
            if topic not in existing:
                error = UnavailableError if self._ends else UserError
                hint = f"; {suggestion(topic, existing)}" if existing else ""
                raise error(f"{stream}.topic: the broker {self._kafka.address} has no topic {topic!r}{hint}")
        self._locate(consumer)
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
                self._locate(consumer)
        if now - self._ends_at > _ENDS_EVERY_S:
            self._ends, self._ends_at = consumer.end_offsets(list(self._ends), TIMEOUT_MS), now

    def _locate(self, consumer: KafkaConsumer) -> None:
        """Find the partitions, and check that the offsets lie within them."""
        by_stream = {stream: partitions_of(consumer, topic) for stream, topic in self._topics.items()}
        everything = list({partition for partitions in by_stream.values() for partition in partitions})
        firsts, ends = (
            consumer.beginning_offsets(everything, TIMEOUT_MS),
            consumer.end_offsets(everything, TIMEOUT_MS),
        )
        starts, lost = firsts, []
        if self._from_ms is not None and not self._ends:
            # A record with an earlier stamp holds an earlier event, or one that would be rejected.
            stamps = dict.fromkeys(everything, max(self._from_ms - MAX_AHEAD_MS, 0))
            found = consumer.offsets_for_times(stamps, TIMEOUT_MS)
            starts = {p: min(found[p].offset, ends[p]) if found[p] else ends[p] for p in everything}
        for stream, partitions in by_stream.items():
            saved = self._offsets[stream]
            if len(partitions) < len(saved):
                raise UserError(f"topic {self._topics[stream]!r} has fewer partitions than the snapshot knows")
            resumed = list(saved)
            saved += [starts[partition] for partition in partitions[len(saved) :]]
            for number, _ in self._own(stream):
                partition = partitions[number]
                if not firsts[partition] <= saved[number] <= ends[partition]:
                    lost.append(_describe_loss(partition, saved[number], firsts[partition], ends[partition]))
                    saved[number] = firsts[partition]
                is_new_start = resumed[number : number + 1] != [saved[number]]
                if stream == "clicks" and is_new_start and 0 < saved[number] == firsts[partition] < ends[partition]:
                    self._cut.add(number)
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
        self._shares.close()
        if self._consumer:
            self._consumer.close(timeout_ms=1000)
        self._consumer = None


def _describe_loss(partition: TopicPartition, saved: int, first: int, end: int) -> str:
    where = f"partition {partition.partition} of {partition.topic!r}"
    if saved < first:
        return f"offsets {saved} to {first - 1} of {where} were deleted before they were read"
    return f"{where} ends at offset {end}, before the saved {saved}, so it was cut or made anew"

"""Fetching the records of assigned partitions, with kafka-python or with librdkafka."""

from collections.abc import Callable, Collection, Mapping
from operator import attrgetter, itemgetter
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from kafka import TopicPartition

from streamer.config.settings import Config
from streamer.errors import UnavailableError
from streamer.kafka.clients import TIMEOUT_MS, Kafka
from streamer.kafka.librdkafka import librdkafka_settings

POLL_MS = 100
_MOST_RECORDS, _MOST_BYTES = 200_000, 16 << 20

Positions = dict[TopicPartition, int]  # the next offset to read


class Fetcher(Protocol):
    def assign(self, positions: Positions) -> None: ...

    def fetch(self, paused: Collection[TopicPartition]) -> tuple[dict[str, pa.Table], Positions]:
        """By topic, the columns message, partition, origin (the offset) and stamp_ms. It waits only briefly.

        After an UnavailableError the fetcher cannot be trusted again.
        """

    def close(self) -> None: ...


def open_fetcher(config: Config) -> Fetcher:
    return LibrdkafkaFetcher(config) if config.reading.client == "librdkafka" else PythonFetcher(config)


def _table(records: list[Any], value: Callable[[Any], Any], **numbers: Callable[[Any], Any]) -> pa.Table:
    columns = {name: np.fromiter(map(get, records), np.int64, len(records)) for name, get in numbers.items()}
    return pa.table({"message": pa.array(list(map(value, records)), pa.large_binary()), **columns})


class PythonFetcher:
    def __init__(self, config: Config) -> None:
        self._kafka = Kafka(config)
        self._consumer = self._kafka.consumer(
            max_poll_records=_MOST_RECORDS, fetch_max_bytes=_MOST_BYTES, fetch_max_wait_ms=POLL_MS
        )

    def assign(self, positions: Positions) -> None:
        self._consumer.assign(list(positions))
        for partition, offset in positions.items():
            self._consumer.seek(partition, offset)

    def fetch(self, paused: Collection[TopicPartition]) -> tuple[dict[str, pa.Table], Positions]:
        consumer = self._consumer
        with self._kafka.reaching("read the topics"):
            consumer.pause(*({*paused} - consumer.paused()))
            consumer.resume(*(consumer.paused() - {*paused}))
            batches = consumer.poll(POLL_MS)
            # Transaction markers take offsets too, so the position is asked for.
            positions = {partition: consumer.position(partition, TIMEOUT_MS) for partition in consumer.assignment()}
        if None in positions.values():
            raise UnavailableError(f"the Kafka broker {self._kafka.address} did not confirm the read positions")
        by_topic: dict[str, list[Any]] = {}
        for partition in sorted(batches):
            by_topic.setdefault(partition.topic, []).extend(batches[partition])
        value, partition, offset, stamp = map(attrgetter, ("value", "partition", "offset", "timestamp"))
        tables = {t: _table(r, value, partition=partition, origin=offset, stamp_ms=stamp) for t, r in by_topic.items()}
        return tables, positions

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)


class LibrdkafkaFetcher:
    def __init__(self, config: Config) -> None:
        import confluent_kafka

        self._library, self._address = confluent_kafka, Kafka(config).address
        settings = {
            "group.id": "freshrank-reader",  # required, though it never joins or commits
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "check.crcs": True,
            "fetch.wait.max.ms": POLL_MS,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": _MOST_BYTES >> 10,
        }
        self._consumer = confluent_kafka.Consumer(librdkafka_settings(config) | settings)
        self._positions: Positions = {}
        self._paused: set[TopicPartition] = set()

    def _theirs(self, partitions: Collection[TopicPartition], offsets: Mapping[TopicPartition, int] = {}) -> list[Any]:
        unset = self._library.OFFSET_INVALID
        return [self._library.TopicPartition(p.topic, p.partition, offsets.get(p, unset)) for p in partitions]

    def assign(self, positions: Positions) -> None:
        self._consumer.resume(self._theirs(self._paused))
        self._consumer.assign(self._theirs(positions, positions))
        self._positions, self._paused = dict(positions), set()

    def fetch(self, paused: Collection[TopicPartition]) -> tuple[dict[str, pa.Table], Positions]:
        consumer, message = self._consumer, self._library.Message
        try:
            consumer.pause(self._theirs({*paused} - self._paused))
            consumer.resume(self._theirs(self._paused - {*paused}))
            self._paused = {*paused}
            records = consumer.consume(_MOST_RECORDS // 4, POLL_MS / 1000)
            for error in filter(None, map(message.error, records)):
                raise self._library.KafkaException(error)
            reached = consumer.position(self._theirs(self._positions))
        except self._library.KafkaException as error:
            cause = error.args[0].str()
            raise UnavailableError(f"cannot read the topics at the Kafka broker {self._address}: {cause}") from error
        for each in reached:
            partition = TopicPartition(each.topic, each.partition)
            self._positions[partition] = max(self._positions[partition], each.offset)
        table = _table(records, message.value, partition=message.partition, origin=message.offset)
        stamps = np.fromiter(map(itemgetter(1), map(message.timestamp, records)), np.int64, len(records))
        table = table.append_column("stamp_ms", pa.array(stamps))
        topics = pa.array(list(map(message.topic, records)), pa.string()).dictionary_encode()
        codes = topics.indices.to_numpy()
        return {t: table.filter(codes == i) for i, t in enumerate(topics.dictionary.to_pylist())}, dict(self._positions)

    def close(self) -> None:
        self._consumer.close()

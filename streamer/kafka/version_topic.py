"""The serving topic. Manifests go to partition 0, so they keep their order."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaTimeoutError

from streamer.config.settings import Config
from streamer.errors import UnavailableError
from streamer.kafka.clients import TIMEOUT_MS, Kafka, send_json
from streamer.state.versions import Manifest

_LOOK_BACK = 100  # messages, in case the last ones are not manifests
_PROBE_EVERY_S = 5


class VersionTopic:
    def __init__(self, config: Config) -> None:
        self._kafka, self._topic = Kafka(config), config.publish.topic
        self._partition = TopicPartition(self._topic, 0)
        self._producer: KafkaProducer | None = None
        self._consumer: KafkaConsumer | None = None
        self._sending: Any = None  # the future of a manifest that is not confirmed yet
        self._probed_at = time.monotonic()

    def create(self) -> None:
        self._kafka.create_topic(self._topic)

    def announce(self, manifest: Manifest) -> None:
        """After a failure it must be called again with the same manifest, and then sends no second copy."""
        with self._kafka.reaching(f"write to the topic {self._topic!r}"):
            if self._sending is not None and self._sending.failed():
                # The producer has given up, but the message may have arrived all the same.
                last = self.last()
                self.stop_reading()
                self._sending = None
                if last and last.version >= manifest.version:
                    return
            if self._sending is None:
                self._producer = self._producer or self._kafka.producer()
                self._sending = send_json(self._producer, self._topic, manifest.to_json(), partition=0)
            self._sending.get(TIMEOUT_MS / 1000)
            self._sending = None

    def last(self) -> Manifest | None:
        """The newest manifest. `wait` goes on from here."""
        with self._reading():
            self._consumer = consumer = self._consumer or self._kafka.consumer(fetch_max_wait_ms=200)
            if self._topic not in consumer.topics():
                return None
            consumer.assign([self._partition])
            first = consumer.beginning_offsets([self._partition], TIMEOUT_MS)[self._partition]
            end = consumer.end_offsets([self._partition], TIMEOUT_MS)[self._partition]
            consumer.seek(self._partition, max(first, end - _LOOK_BACK))
            manifests, deadline = [], time.monotonic() + TIMEOUT_MS / 1000
            while (consumer.position(self._partition, TIMEOUT_MS) or 0) < end:
                if time.monotonic() > deadline:
                    raise KafkaTimeoutError("its last messages did not come")
                manifests += self._poll(consumer, 200)
            return max(manifests, key=lambda manifest: manifest.version, default=None)

    def wait(self, timeout_ms: int) -> bool:
        """Has a new manifest come?"""
        if self._consumer is None or not self._consumer.assignment():
            if self.last():
                return True
            time.sleep(timeout_ms / 1000)
            return False
        with self._reading():
            if time.monotonic() - self._probed_at > _PROBE_EVERY_S:
                self._consumer.end_offsets([self._partition], TIMEOUT_MS)  # a poll says nothing of an outage
                self._probed_at = time.monotonic()
            return bool(self._poll(self._consumer, timeout_ms))

    def _poll(self, consumer: KafkaConsumer, timeout_ms: int) -> list[Manifest]:
        manifests = []
        for record in consumer.poll(timeout_ms).get(self._partition, ()):
            with suppress(ValueError):
                manifests.append(Manifest.model_validate_json(record.value or b""))
        return manifests

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._kafka.reaching(f"read the topic {self._topic!r}"):
                yield
        except UnavailableError:
            self.stop_reading()  # a consumer whose poll has raised cannot be trusted again
            raise

    def stop_reading(self) -> None:
        if self._consumer:
            self._consumer.close(timeout_ms=1000)
        self._consumer = None

    def close(self) -> None:
        self.stop_reading()
        if self._producer:
            with suppress(KafkaTimeoutError):
                self._producer.close(timeout=1)

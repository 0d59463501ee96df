"""kafka-python's clients, with safe settings and errors that name the broker."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import IncompatibleBrokerVersion, KafkaError, TopicAlreadyExistsError
from pydantic import TypeAdapter

from streamer.config.settings import Config
from streamer.errors import UnavailableError, UserError, suggestion
from streamer.secret import reveal

TIMEOUT_MS = 10_000
_CLIENTS = KafkaConsumer, KafkaProducer, KafkaAdminClient
_DEFAULTS = {"bootstrap_timeout_ms": TIMEOUT_MS, "reconnect_backoff_max_ms": 2000, "metrics_enabled": False}
# With any other value, events would be lost or counted although they were aborted.
_FIXED = {"auto_offset_reset": "none", "enable_auto_commit": False, "isolation_level": "read_committed"}
_CONNECTING = logging.getLogger("kafka.net.manager")


class _Causes(logging.Handler):
    """The client raises a timeout for a wrong password or certificate too. Only its log tells them apart."""

    first: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or next((arg for arg in record.args or () if isinstance(arg, Exception)), None)


class Kafka:
    def __init__(self, config: Config) -> None:
        if "bootstrap_servers" not in config.kafka:
            raise UserError("kafka.bootstrap_servers is missing from the config")
        self._settings = {key: _typed(key, reveal(value)) for key, value in config.kafka.items()}
        self.group: str = self._settings.pop("group_id", f"freshrank-{config.publish.topic}")
        self.address = self._settings["bootstrap_servers"]

    @contextmanager
    def reaching(self, task: str) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            raise UnavailableError(f"cannot {task} at the Kafka broker {self.address}: {error}") from error

    def consumer(self, **settings: Any) -> KafkaConsumer:
        return self._connect(KafkaConsumer, {"allow_auto_create_topics": False, **_FIXED, **settings})

    def producer(self, **settings: Any) -> KafkaProducer:
        return self._connect(KafkaProducer, {"max_block_ms": TIMEOUT_MS, **settings})

    def _connect(self, client: Any, settings: Mapping[str, Any]) -> Any:
        merged = {**_DEFAULTS, **settings, **self._settings}
        causes = _Causes()
        _CONNECTING.addHandler(causes)
        try:
            return client(**{key: value for key, value in merged.items() if key in client.DEFAULT_CONFIG})
        except KafkaError as error:
            cause = str(causes.first or error)
            if "disconnected" in cause:
                cause += ", as it does if kafka.security_protocol is wrong or authentication fails"
            raise UnavailableError(f"cannot connect to the Kafka broker {self.address}: {cause}") from error
        except (ValueError, OSError, AssertionError) as error:
            raise UserError(f"the kafka settings are wrong: {error}") from error
        finally:
            _CONNECTING.removeHandler(causes)

    def create_topic(self, topic: str, partitions: int = 1) -> None:
        """If it is missing. An old broker that cannot do this creates it when it is first written to."""
        unable = suppress(TopicAlreadyExistsError, IncompatibleBrokerVersion)
        with self._admin(f"create the topic {topic!r}") as admin, unable:
            if topic not in admin.list_topics():
                admin.create_topics({topic: {"num_partitions": partitions}}, wait_for_metadata=True)

    def require_write_access(self, topic: str) -> None:
        """The broker is asked, and nothing is written or created."""
        with self._admin(f"create or write to the topic {topic!r}") as admin, suppress(IncompatibleBrokerVersion):
            if topic not in admin.list_topics():
                admin.create_topics({topic: {"num_partitions": 1}}, validate_only=True)
            elif "WRITE" not in (admin.describe_topics([topic])[0].get("authorized_operations") or ["WRITE"]):
                raise UserError(f"the Kafka broker {self.address} does not allow writing to the topic {topic!r}")

    def delete_topics(self, topics: Collection[str]) -> None:
        with self._admin("delete topics") as admin:
            admin.delete_topics([topic for topic in admin.list_topics() if topic in topics])

    @contextmanager
    def _admin(self, task: str) -> Iterator[KafkaAdminClient]:
        with closing(self._connect(KafkaAdminClient, {})) as admin, self.reaching(task):
            yield admin


def send_json(producer: KafkaProducer, topic: str, value: Mapping[str, Any], partition: int | None = None) -> Any:
    return producer.send(topic, json.dumps(value).encode(), partition=partition)


def partitions_of(consumer: KafkaConsumer, topic: str) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in sorted(consumer.partitions_for_topic(topic))]


def topic_of(config: Config, stream: str) -> str:
    topic = config.streams[stream].topic
    if topic is None:
        raise UserError(f"{stream}.topic is missing from the config")
    return topic


def _typed(key: str, value: Any) -> Any:
    """A config's values are text. The client's default tells what type it needs."""
    defaults = {name: default for client in _CLIENTS for name, default in client.DEFAULT_CONFIG.items()}
    if key in _FIXED or key.endswith("serializer") or key == "transactional_id":
        raise UserError(f"kafka.{key} cannot be changed")
    if key not in defaults:
        raise UserError(f"unknown key 'kafka.{key}'; {suggestion(key, defaults)}")
    try:
        if key == "api_version":
            return tuple(map(int, value.split(".") if isinstance(value, str) else value))
        if isinstance(defaults[key], bool):
            return TypeAdapter(bool).validate_python(value)
        if (isinstance(defaults[key], int | float) or key.endswith("_bytes")) and value != "all":
            return int(value)
    except (ValueError, TypeError):
        raise UserError(f"kafka.{key} cannot be {value!r}") from None
    return value

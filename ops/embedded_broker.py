"""A Kafka broker inside this process: librdkafka's in-memory cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker() -> Iterator[dict[str, str]]:
    """Gives the `kafka` settings that reach it. A partition keeps its last 5 MiB, and transactions do not work."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics(timeout=10).brokers.values()
    try:
        # With any later version of the protocol, kafka-python reads nothing from it.
        yield {"bootstrap_servers": f"{broker.host}:{broker.port}", "api_version": "2.3"}
    finally:
        owner.close()

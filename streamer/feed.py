"""`freshrank feed`: log files to the topics, in time order and keyed by the join key."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streamer.config.settings import Config
from streamer.decoding.decoder import stream_fields
from streamer.errors import UnavailableError, UserError
from streamer.files.log_file import BLOCK_ROWS, open_database
from streamer.files.logs import load_logs, open_logs
from streamer.kafka.clients import TIMEOUT_MS, Kafka, topic_of
from streamer.kafka.librdkafka import librdkafka_settings

PARTITIONS = 4  # of a topic that has to be created
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # as Kafka's own clients
    "linger.ms": 20,
    "batch.size": 1 << 18,
    "message.max.bytes": 2 << 20,
    "message.timeout.ms": 6 * TIMEOUT_MS,
    "queue.buffering.max.kbytes": 2**31 - 1,  # a block of rows is the bound
    "delivery.report.only.error": True,
}


def feed(config: Config, impressions: str | Path, clicks: str | Path | None) -> Counter[str]:
    """Send every row, so that the daemon counts and rejects what a replay would. Returns the rows of each stream."""
    if config.impressions.label:
        raise UserError("impressions.label is for replays: the daemon needs clicks as events")
    logs, kafka = open_logs(config, impressions, clicks), Kafka(config)
    topics = {stream: topic_of(config, stream) for stream in logs}
    logged = [name for name in config.kinds if ":" not in name]
    fields = {"impressions": stream_fields(config, "impressions", logged), "clicks": stream_fields(config, "clicks")}
    sent: Counter[str] = Counter()
    failures: list[KafkaError] = []

    def on_failure(error: KafkaError, _: Message) -> None:
        failures.append(error)

    with tempfile.TemporaryDirectory() as scratch, open_database(Path(scratch)) as database:
        load_logs(database, config, logs, fields, whole_rows=True)
        for topic in topics.values():
            kafka.create_topic(topic, PARTITIONS)
        both = " UNION ALL ".join(_messages(stream, names, config.key_of(stream)) for stream, names in fields.items())
        ordered = f"SELECT stream, key, message FROM ({both}) ORDER BY time_ms, stream DESC, origin"
        try:
            producer = Producer(librdkafka_settings(config) | _PRODUCER | {"on_delivery": on_failure})
            for batch in database.sql(ordered).to_arrow_reader(BLOCK_ROWS):
                streams, keys, messages = (column.to_pylist() for column in batch.columns)
                for stream, key, message in zip(streams, keys, messages, strict=True):
                    producer.produce(topics[stream], message, key)
                producer.flush()
                if failures:
                    raise KafkaException(failures[0])
                sent.update(streams)
        except KafkaException as error:
            cause = error.args[0].str()
            raise UnavailableError(f"cannot write the events at the Kafka broker {kafka.address}: {cause}") from error
    return sent


def _messages(stream: str, fields: Sequence[str], key: Sequence[str]) -> str:
    parts = ", ".join(f"f{fields.index(name)}" for name in key)
    key_bytes = f"encode(concat_ws('|', {parts}))"
    return f"SELECT '{stream}' AS stream, time_ms, origin, message, {key_bytes} AS key FROM {stream}"

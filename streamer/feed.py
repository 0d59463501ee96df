"""`freshrank feed`: log files to the topics, in time order and keyed by the join key."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from streamer.config import Config
from streamer.decoding import stream_fields
from streamer.file_source import load_logs
from streamer.kafka_clients import TIMEOUT_MS, Kafka, topic_of
from streamer.tables import BLOCK_ROWS, LogFile, open_database

PARTITIONS = 4  # of a topic that has to be created


def feed(config: Config, impressions: str | Path, clicks: str | Path) -> Counter[str]:
    """Send every row, so that the daemon counts and rejects what a replay would. Returns the rows of each stream."""
    logs = {"impressions": LogFile(impressions), "clicks": LogFile(clicks)}
    topics = {stream: topic_of(config, stream) for stream in logs}
    kafka = Kafka(config)
    logged = [name for name in config.kinds if ":" not in name]
    fields = {
        "impressions": stream_fields(config, "impressions", logged),
        "clicks": stream_fields(config, "clicks"),
    }
    sent: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, open_database(Path(scratch)) as database:
        load_logs(database, config, logs, fields, whole_rows=True)
        for topic in topics.values():
            kafka.create_topic(topic, PARTITIONS)
        both = " UNION ALL ".join(_messages(stream, names, config.join.key) for stream, names in fields.items())
        ordered = f"SELECT stream, key, message FROM ({both}) ORDER BY time_ms, stream DESC, origin"
        producer = kafka.producer(linger_ms=20, batch_size=1 << 18, max_request_size=2 << 20)
        with kafka.reaching("write the events"):
            for batch in database.sql(ordered).to_arrow_reader(BLOCK_ROWS):
                streams, keys, messages = (column.to_pylist() for column in batch.columns)
                rows = zip(streams, keys, messages, strict=True)
                for future in [producer.send(topics[stream], message, key) for stream, key, message in rows]:
                    future.get(6 * TIMEOUT_MS / 1000)
                sent.update(streams)
        producer.close()
    return sent


def _messages(stream: str, fields: Sequence[str], key: Sequence[str]) -> str:
    parts = ", ".join(f"f{fields.index(name)}" for name in key)
    key_bytes = f"encode(concat_ws('|', {parts}))"
    return f"SELECT '{stream}' AS stream, time_ms, origin, message, {key_bytes} AS key FROM {stream}"

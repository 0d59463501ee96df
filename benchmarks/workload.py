"""S1's events, Feast repo and config."""

import uuid
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from confluent_kafka import Producer

from ops.feast_repo import SQLITE, create_repo
from ops.simulator import zipf
from streamer.config.file import load_config
from streamer.config.settings import Config
from streamer.kafka.clients import Kafka

START_MS = 1_750_000_000_000
CONTEXT = {"device": 4, "country": 60, "page": 20, "slot": 30, "campaign": 1000}


def write_workload(folder: Path, address: str, scale: float = 1, online_store: dict = SQLITE) -> Path:
    """A million impressions times `scale`, one a millisecond, and as many more ids. Returns the config's path."""
    rng = np.random.default_rng(0)
    count, users, items = (round(n * scale) for n in (1_000_000, 200_000, 20_000))
    user, item = zipf(rng, users, count), zipf(rng, items, count)
    logits = rng.normal(0, 0.5, users)[user] + rng.normal(0, 0.7, items)[item]
    clicked = rng.random(count) < 0.05 * np.exp(logits) / np.exp(logits).mean()
    ids = pa.array([f"{n:032x}" for n in rng.integers(0, 2**63, count).tolist()])
    time_ms = START_MS + np.arange(count)
    context = {
        name: pa.array([f"{name[:2]}-{n}" for n in range(size)]).take(rng.integers(0, size, count))
        for name, size in CONTEXT.items()
    }
    impressions = pa.table({"impression_id": ids, "ts": time_ms, "user_id": user, "item_id": item, **context})
    clicks = pa.table({"impression_id": ids.filter(clicked), "ts": (time_ms + rng.integers(200, 9000, count))[clicked]})
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(impressions, folder / "impressions.parquet")
    pq.write_table(clicks.sort_by("ts"), folder / "clicks.parquet")

    views = {
        f"{entity}s": pa.table(
            {
                f"{entity}_id": np.arange(size),
                **{f"{entity}_f{n}": rng.lognormal(n, 1, size).astype(np.float32) for n in range(5)},
                "event_timestamp": pa.repeat(datetime(2024, 1, 1, tzinfo=UTC), size),
            }
        )
        for entity, size in (("user", users), ("item", items))
    }
    create_repo(folder / "feature_repo", views, online_store=online_store)
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    settings = {
        "kafka": {"bootstrap_servers": address},
        "impressions": {"topic": f"{prefix}-impressions", "time": "ts"},
        "clicks": {"topic": f"{prefix}-clicks", "time": "ts"},
        "join": {"key": "impression_id", "window": "10s"},
        "user": "user_id",
        "item": "item_id",
        "features": {
            **dict.fromkeys(["user_id", "item_id", *CONTEXT], "categorical"),
            **{f"{view}:{name}": "numeric" for view, table in views.items() for name in table.column_names[1:-1]},
        },
        "feast": {"repo": "feature_repo"},
        "model": {"name": "deepfm", "dim": 16, "layers": [256, 128]},
        "train": {"batch_size": 1024},
        "publish": {"topic": f"{prefix}-versions"},
    }
    (folder / "freshrank.yaml").write_text(yaml.safe_dump(settings))
    return folder / "freshrank.yaml"


def fill_topics(path: Path, bad_every: int = 0) -> None:
    """From the Parquet files beside the config."""
    config = load_config(path)
    for stream in config.streams:
        send_table(config, stream, pq.read_table(path.with_name(f"{stream}.parquet")), bad_every)


def send_table(config: Config, stream: str, events: pa.Table, bad_every: int = 0) -> None:
    """Through librdkafka, so that setting up is quick. A broken copy follows every `bad_every`th event."""
    topic = config.streams[stream].topic
    Kafka(config).create_topic(topic, partitions=4)
    producer = Producer({"bootstrap.servers": config.kafka["bootstrap_servers"], "linger.ms": 50})
    messages = duckdb.from_arrow(events).set_alias("e").project("impression_id::VARCHAR, to_json(e)::VARCHAR")
    for batch in messages.to_arrow_reader(50_000):
        keys, values = (column.to_pylist() for column in batch.columns)
        for number, value in enumerate(values):
            producer.produce(topic, value, keys[number])
            if bad_every and number % bad_every == 0:
                producer.produce(topic, value[:-9], keys[number])
        producer.flush()

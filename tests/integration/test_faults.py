"""Crashes and outages. Each run ends with the counts and the digest of an unbroken one."""

import json
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer
from kafka import KafkaAdminClient, TopicPartition

from ops.feast_repo import create_repo
from ops.simulator import Shop
from streamer import daemon as daemon_module
from streamer.errors import UserError
from streamer.ranker import Ranker
from tests.support.deployment import minutes, partition_of, wait_until
from tests.support.project import counts_of, outcome


def assert_ends_like(expected, deployment):
    assert outcome(deployment.drain()) == expected
    deployment.assert_versions_only_rise()
    with Ranker(deployment.config) as ranker:
        ranker.wait(timeout_s=30)
        assert ranker.digest() == expected[1]


def admin_of(broker):
    return closing(KafkaAdminClient(bootstrap_servers=broker.address))


def test_kill_9_at_random_moments(deployment, logs, unbroken):
    rng = random.Random(0)
    for start in range(0, 20, 4):
        deployment.send(*minutes(logs, start, start + 2))
        daemon = deployment.start("--set", "snapshot.every=20ms")
        daemon.wait_for_log("resumed" if start else "reading")
        for minute in (start + 2, start + 3):
            deployment.send(*minutes(logs, minute, minute + 1))
            time.sleep(rng.uniform(0, 0.7))
        wait_until(lambda: list(deployment.folder.glob("state/snapshots/*")))
        daemon.kill()
    deployment.send(*minutes(logs, 20))
    assert_ends_like(unbroken, deployment)


@pytest.mark.parametrize(
    "step",
    [
        "streamer.state.snapshots:write_archive",
        "streamer.daemon:save_snapshot",
        "streamer.daemon:commit_offsets",
        "streamer.state.versions:write_archive",
        "streamer.state.versions:Manifest.to_json",  # the version's file is in the store, and its manifest is not
        "streamer.state.versions:Versions.write",
        "streamer.kafka.version_topic:VersionTopic.announce",
    ],
)
def test_a_crash_after_each_step(deployment, logs, unbroken, step):
    deployment.send(*minutes(logs, 0, 10))
    crashed = subprocess.run(
        [sys.executable, "-m", "tests.support.crash_after", step, "run", deployment.path, "--once"]
    )
    assert crashed.returncode == -signal.SIGKILL
    deployment.send(*minutes(logs, 10))
    assert_ends_like(unbroken, deployment)


def ride_out(deployment, logs, expected, begin, alarm, end, send_meanwhile=True):
    deployment.send(*minutes(logs, 0, 5))
    daemon = deployment.start("--set", "snapshot.every=300ms")
    daemon.wait_for_minute(4)
    begin(daemon)
    try:
        if send_meanwhile:
            deployment.send(*minutes(logs, 5, 10))
        daemon.wait_for_log(f"alarm {alarm}: ")
    finally:
        end(daemon)
    deployment.send(*minutes(logs, 10 if send_meanwhile else 5))
    daemon.wait_for_minute(19)
    assert alarm in daemon.stop()["alarms"]
    assert_ends_like(expected, deployment)


def test_the_broker_restarts(deployment, broker, logs, unbroken):
    if not broker.can_restart:
        pytest.skip("the tests do not own this broker")
    ride_out(
        deployment,
        logs,
        unbroken,
        lambda _: broker.stop(),
        "kafka_down",
        lambda _: broker.start(),
        send_meanwhile=False,
    )


def test_feast_is_down_for_a_while(deployment, logs):
    create_repo(deployment.folder / "feast", Shop(users=300, items=60).feast_views())
    deployment.change(feast={"repo": "feast", "cache": "0"}, features={"users:segment": "categorical"})

    def rename(old, new):
        with closing(sqlite3.connect(deployment.folder / "feast/data/online.db")) as database:
            database.execute(f"ALTER TABLE {old} RENAME TO {new}")

    down, up = (lambda _: rename("freshrank_users", "away")), (lambda _: rename("away", "freshrank_users"))
    ride_out(deployment, logs, outcome(deployment.backtest(*logs)), down, "feast_down", up)


def test_the_store_is_down_for_a_while(deployment, logs, unbroken):
    state, away = deployment.folder / "state", deployment.folder / "away"

    def down(daemon):
        daemon.freeze()
        state.rename(away), state.touch()
        daemon.process.send_signal(signal.SIGCONT)

    def up(daemon):
        daemon.wait_for_log("alarm publishing_fails: ")
        daemon.freeze()
        state.unlink(), away.rename(state)
        daemon.process.send_signal(signal.SIGCONT)

    ride_out(deployment, logs, unbroken, down, "snapshots_fail", up)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_the_disk_is_full(deployment, logs, unbroken):
    """Writes fail part of the way through a file, by a limit on the daemon's file size."""

    def limit(size):
        return lambda daemon: resource.prlimit(
            daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    ride_out(deployment, logs, unbroken, limit(20_000), "publishing_fails", limit(resource.RLIM_INFINITY))


@pytest.mark.parametrize("damage", ["cut short", "one bit"])
def test_a_damaged_snapshot_gives_way_to_the_one_before(deployment, logs, unbroken, caplog, damage):
    for span in ((0, 6), (6, 12)):
        deployment.send(*minutes(logs, *span))
        deployment.once()
    newest = deployment.folder / "state/snapshots/0000000002.safetensors"
    content = newest.read_bytes()
    newest.write_bytes(content[:-1000] if damage == "cut short" else content[:-1] + bytes([content[-1] ^ 1]))
    deployment.send(*minutes(logs, 12))
    assert_ends_like(unbroken, deployment)
    assert any("snapshot 2 is" in message and "the one before" in message for message in caplog.messages)


def test_a_snapshot_takes_longer_than_the_consumers_timeouts(deployment, logs, unbroken, monkeypatch):
    save = daemon_module.save_snapshot
    monkeypatch.setattr(daemon_module, "save_snapshot", lambda *arguments: (time.sleep(2), save(*arguments)))
    timeouts = {"max_poll_interval_ms": 1000, "session_timeout_ms": 1000, "heartbeat_interval_ms": 300}
    deployment.change(kafka=timeouts, snapshot={"every": "1ms"})
    deployment.send(*logs)
    assert_ends_like(unbroken, deployment)


def test_partitions_are_added(deployment, real_broker, logs, unbroken):
    deployment.send(*minutes(logs, 0, 5))
    daemon = deployment.start()
    daemon.wait_for_minute(4)
    with admin_of(real_broker) as admin:
        admin.create_partitions({deployment.topics[stream]: 6 for stream in ("impressions", "clicks")})
    with closing(deployment.kafka.consumer()) as consumer:
        wait_until(lambda: consumer.topics() and len(consumer.partitions_for_topic(deployment.topics["clicks"])) == 6)
    with closing(deployment.kafka.producer(linger_ms=10)) as producer:
        deployment.send(*minutes(logs, 5), partition=lambda event: event["ts"] % 6, producer=producer)
    daemon.wait_for_minute(19)
    daemon.stop()
    assert_ends_like(unbroken, deployment)


@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_aborted_transactions_never_count(deployment, real_broker, logs, unbroken, client):
    deployment.change(kafka={"client": client})
    producer = Producer({"bootstrap.servers": real_broker.address, "transactional.id": deployment.topics["clicks"]})
    producer.init_transactions(120)
    for span in ((0, 10), (10,)):
        for finish in (producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            for stream, log in zip(("impressions", "clicks"), minutes(logs, *span), strict=True):
                for event in log.to_pylist():
                    producer.produce(deployment.topics[stream], json.dumps(event), event["impression_id"])
            assert producer.flush(60) == 0  # an abort would otherwise drop them before they reach the broker
            finish(60)
    producer.close()
    assert_ends_like(unbroken, deployment)


@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_every_compression_codec(deployment, real_broker, logs, unbroken, client):
    deployment.change(kafka={"client": client, "readers": 3})
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd", None]):
        with closing(deployment.kafka.producer(compression_type=codec, linger_ms=10)) as producer:
            deployment.send(*minutes(logs, 5 * number, 5 * number + 5), producer=producer)
    assert_ends_like(unbroken, deployment)


def test_retention_has_deleted_the_saved_offsets(deployment, real_broker, logs):
    deployment.send(minutes(logs, 0, 5)[0], minutes(logs, 0, 5)[1], partition=lambda _: 0)
    deployment.once()
    deployment.send(*minutes(logs, 5), partition=lambda _: 0)
    saved = len(minutes(logs, 0, 5)[0])
    with admin_of(real_broker) as admin:
        admin.delete_records({TopicPartition(deployment.topics["impressions"], 0): saved + 100})
    with pytest.raises(UserError, match=rf"offsets {saved} to {saved + 99} of partition 0 .* --skip-lost"):
        deployment.once()
    assert counts_of(deployment.drain(skip_lost=True))["impressions"] == len(logs[0]) - 100


@pytest.mark.parametrize("how", ["first run", "warm start", "skip-lost", "replay"])
def test_impressions_whose_clicks_retention_has_deleted_are_not_negatives(deployment, real_broker, logs, how):
    deployment.send(*minutes(logs, 0, 2))
    if how == "skip-lost":
        deployment.once()
    elif how == "warm start":
        deployment.replay(*minutes(logs, 0, 2), "--save-state", deployment.folder / "state")
    deployment.send(*minutes(logs, 2))
    gone = sum(partition_of(click) == 1 for click in minutes(logs, 0, 12)[1].to_pylist())
    with admin_of(real_broker) as admin:
        admin.delete_records({TopicPartition(deployment.topics["clicks"], 1): gone})

    if how == "replay":
        labels = deployment.replay(None, None)[1]["label"].to_pylist()
        trained, positives = len(labels), sum(labels)
    else:
        counts = counts_of(deployment.drain(skip_lost=how == "skip-lost"))
        trained, positives = counts["trained"], counts["positives"]

    first_ms = next(c["ts"] for c in minutes(logs, 12)[1].to_pylist() if partition_of(c) == 1)
    whole = [event["impression_id"] for event in logs[0].to_pylist() if event["ts"] >= first_ms]
    assert (trained, positives) == (len(whole), len({*whole} & {*logs[1]["impression_id"].to_pylist()}))


def test_a_second_daemon_on_the_same_state_is_refused(deployment, logs, unbroken):
    deployment.send(*logs)
    first = deployment.start()
    first.wait_for_minute(19)
    assert "another freshrank daemon is using the state" in deployment.refusal("run")
    first.stop()
    assert_ends_like(unbroken, deployment)


def test_a_store_that_is_no_folder(deployment, logs, unbroken):
    deployment.change(state=f"memory://{deployment.topics['publish']}")
    deployment.send(*minutes(logs, 0, 10))
    deployment.once()
    deployment.send(*minutes(logs, 10))
    assert_ends_like(unbroken, deployment)

"""A project with topics of its own on the test broker."""

import json
import re
import subprocess
import time
import uuid
import zlib
from contextlib import closing, suppress

import psutil
import pyarrow.compute as pc

from streamer.daemon import run
from streamer.intake.intake import Mode
from streamer.kafka.clients import Kafka, partitions_of
from streamer.state.archive import read_archive
from streamer.state.store import Store
from streamer.state.versions import Versions
from tests.support.project import MINUTE, T0, Project

PARTITIONS = 4


def wait_until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def minutes(logs, start, end=10**6):
    within = (pc.field("ts") >= T0 + start * MINUTE) & (pc.field("ts") < T0 + end * MINUTE)
    return [log.filter(within) for log in logs]


def ids_of_each_worker(state):
    """In the newest snapshot."""
    files = sorted((state / "snapshots").iterdir())
    parts = (read_archive(file, "") for file in files if file.name[:10] == files[-1].name[:10])
    return [len(part["loop"]["models"]["learner"]["weights"]["keys"]) for part in parts]


def partition_of(event):
    return zlib.crc32(event["impression_id"].encode()) % PARTITIONS


class Deployment(Project):
    def __init__(self, folder, broker):
        prefix = f"test-{uuid.uuid4().hex[:8]}"
        self.topics = {name: f"{prefix}-{name}" for name in ("impressions", "clicks", "publish", "rejects")}
        topics = {name: {"topic": topic} for name, topic in self.topics.items()}
        super().__init__(folder, kafka=broker.settings, monitor={"port": 0}, serve={"port": 0}, **topics)
        self.kafka = Kafka(self.config)
        self.producer = self.kafka.producer(linger_ms=10, batch_size=1 << 17)
        for stream in ("impressions", "clicks"):
            self.kafka.create_topic(self.topics[stream], PARTITIONS)
            self.producer.partitions_for(self.topics[stream])  # the embedded broker creates it now
        self.daemons = []

    def send(self, impressions=(), clicks=(), partition=partition_of, producer=None):
        """Tables, or lists of events and raw messages."""
        producer, futures = producer or self.producer, []
        for stream, log in (("impressions", impressions), ("clicks", clicks)):
            for event in log.to_pylist() if hasattr(log, "to_pylist") else log:
                value, number = (
                    (json.dumps(event).encode(), partition(event)) if isinstance(event, dict) else (event, 0)
                )
                futures.append(producer.send(self.topics[stream], value, b"key", partition=number))
        for future in futures:
            future.get(60)

    def read(self, name):
        with closing(self.kafka.consumer()) as consumer:
            partitions, values = partitions_of(consumer, self.topics[name]), []
            consumer.assign(partitions)
            for partition, offset in consumer.beginning_offsets(partitions).items():
                consumer.seek(partition, offset)
            ends = consumer.end_offsets(partitions)
            while any(consumer.position(partition) < ends[partition] for partition in partitions):
                values += [json.loads(r.value) for records in consumer.poll(200).values() for r in records]
            return values

    @property
    def versions(self):
        return Versions(Store.of(self.config))

    def once(self, **options):
        return run(self.config, Mode.ONCE, **options)

    def drain(self, **options):
        return run(self.config, Mode.DRAIN, **options)

    def start(self, *arguments):
        return self.spawn(self.command("run", "--out", self.folder / "out", *arguments))

    def spawn(self, command):
        self.daemons.append(Running(self, command))
        return self.daemons[-1]

    def published_minute(self):
        numbers = self.versions.numbers()
        return (self.versions.manifest(numbers[-1]).event_time_ms - T0) // MINUTE if numbers else -1

    def assert_versions_only_rise(self):
        manifests = self.read("publish")
        numbers, times = ([manifest[name] for manifest in manifests] for name in ("version", "event_time_ms"))
        assert numbers
        assert numbers == sorted(set(numbers))
        assert times == sorted(times)

    def close(self):
        for daemon in self.daemons:
            if daemon.process.poll() is None:
                for child in psutil.Process(daemon.process.pid).children():  # torchrun's would outlive it
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            daemon.kill()
            print(daemon.log)
        self.producer.close(timeout=1)


class Running:
    def __init__(self, deployment, command):
        self._deployment = deployment
        self._log = deployment.folder / f"daemon-{len(deployment.daemons)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    def _wait(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.log

    def wait_for_log(self, text):
        self._wait(lambda: text in self.log)

    @property
    def url(self):
        """Where it listens."""
        self.wait_for_log("http://")
        return re.search(r"http://[\d.:]+", self.log)[0]

    def wait_for_minute(self, minute):
        self._wait(lambda: self._deployment.published_minute() >= minute)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0, self.log
        return json.loads((self._deployment.folder / "out" / "summary.json").read_text())

    def freeze(self):
        process = psutil.Process(self.process.pid)
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)

    def kill(self):
        self.process.kill()
        self.process.wait()

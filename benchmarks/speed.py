"""The CPU rows of docs/performance.md, each beside its peer in one run. Writes build/bench.json."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.commands import freshrank, watch
from benchmarks.delta import s7
from benchmarks.quality import read
from benchmarks.serving import s8
from benchmarks.step import compare
from benchmarks.workload import fill_topics, write_workload
from ops.feast_repo import SQLITE
from streamer.config.file import load_config
from streamer.kafka.clients import Kafka
from streamer.loop import Loop
from tests.support.broker import free_port, open_broker
from tests.support.services import redis

IMPRESSIONS = 1_000_000


def median_of_three(measure: Callable[[], float]) -> float:
    return float(np.median([measure() for _ in range(3)]))


def daemon_rate(path: Path, *settings: str, impressions: int = IMPRESSIONS) -> float:
    """From the command's start to its exit with a published version, on a fresh state."""
    name = f"bench-{uuid.uuid4().hex}"
    overrides = [word for each in (f"state={name}", f"publish.topic={name}", *settings) for word in ("--set", each)]
    run = watch(freshrank("run", path, "--drain", *overrides), path.parent)
    assert run.summary["counts"]["trained"] == impressions
    Kafka(load_config(path)).delete_topics([name])
    shutil.rmtree(path.with_name(name))
    return impressions / run.seconds


def in_a_process(module: str, *arguments: str, first_on_path: Path | None = None) -> dict:
    path = {"PYTHONPATH": str(first_on_path.resolve())} if first_on_path else {}
    return json.loads(subprocess.check_output([sys.executable, "-m", module, *arguments], env=os.environ | path))


class Rows:
    """A method for each row."""

    def __init__(self, folder: Path, address: str, peers: Path | None) -> None:
        self._folder, self._address, self._peers = folder, address, peers
        self._configs: list[Path] = []

    def _workload(self, name: str, scale: int = 1, bad_every: int = 0, online_store: dict = SQLITE) -> Path:
        self._configs.append(path := write_workload(self._folder / name, self._address, scale, online_store))
        fill_topics(path, bad_every)
        return path

    def delete_topics(self) -> None:
        for config in map(load_config, self._configs):
            Kafka(config).delete_topics(config.topics)

    @cached_property
    def _s1(self) -> Path:
        return self._workload("s1")

    @cached_property
    def _rate(self) -> float:
        return median_of_three(lambda: daemon_rate(self._s1))

    @cached_property
    def _steps(self) -> dict:
        return in_a_process("benchmarks.step", "cpu", first_on_path=self._peers)

    def _against_s1(self, path: Path, *settings: str) -> dict:
        return compare(median_of_three(lambda: daemon_rate(path, *settings)), self._rate, against="S1")

    def s1(self) -> dict:
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.plain_script", str(self._s1), str(IMPRESSIONS)]
        return compare(self._rate, IMPRESSIONS / watch(command).seconds, against="the plain script")

    def bad(self) -> dict:
        return self._against_s1(self._workload("bad", bad_every=100))

    def librdkafka(self) -> dict:
        return self._against_s1(self._s1, "kafka.client=librdkafka")

    def one_reader(self) -> dict:
        return self._against_s1(self._s1, "kafka.readers=1")

    def redis(self) -> dict:
        if not shutil.which("redis-server"):
            return {"skipped": "redis-server is not installed"}
        port = free_port()
        online_store = {"type": "redis", "connection_string": f"127.0.0.1:{port}"}
        with redis(self._folder, port, "--save", ""):
            return self._against_s1(self._workload("redis", online_store=online_store))

    def s2(self) -> dict:
        return self._steps["S2"]

    def s3(self) -> dict:
        return self._steps["S3"]

    def s6(self) -> dict:
        path, ticks = self._s1, []
        config = load_config(path)
        loop = Loop(config, lambda shown, labels: ticks.append((shown.samples, labels)))
        for stretch in read(config, path.parent):
            loop.advance(stretch)

        def step_rate() -> float:
            learner, began = Loop(config).learner, time.perf_counter()
            for samples, labels in ticks:
                learner.fit(samples, labels, 0)
            return IMPRESSIONS / (time.perf_counter() - began)

        files = [word for stream in config.streams for word in (f"--{stream}", path.with_name(f"{stream}.parquet"))]
        seconds = median_of_three(lambda: watch(freshrank("replay", path, *files), self._folder / "replay").seconds)
        return compare(IMPRESSIONS / seconds, median_of_three(step_rate), against="our step alone")

    def s7(self) -> dict:
        return s7(self._folder, self._address)

    def s8(self) -> dict:
        return s8(self._folder / "s8", self._address)

    def s9(self) -> dict:
        rate = daemon_rate(self._workload("s9", scale=10), impressions=10 * IMPRESSIONS)
        return compare(rate, self._rate, against="S1")

    def memory(self) -> dict:
        return in_a_process("benchmarks.memory")


def main() -> None:
    every_row = ["S1", "bad", "librdkafka", "one_reader", "redis", "S2", "S3", "S6", "S7", "S8", "S9", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=every_row, default=every_row)
    parser.add_argument("--peers", type=Path, help="a folder with TorchRec and its torch; see the Makefile")
    arguments, results = parser.parse_args(), {}
    Path("build").mkdir(exist_ok=True)
    with open_broker() as broker, tempfile.TemporaryDirectory() as scratch:
        if not broker.is_real:
            sys.exit("the benchmarks need a real broker: Docker, or Java 17 and Maven")
        rows = Rows(Path(scratch), broker.address, arguments.peers)
        print(f"{'':10} {'ours':>10} {'peer':>10} {'ratio':>6}  against")
        for name in arguments.rows:
            results[name] = result = getattr(rows, name.lower())()
            line = "{ours:10,} {peer:10,} {ratio:6.2f}  {against}".format(**result) if "ratio" in result else result
            print(f"{name:10} {line}", flush=True)
            Path("build/bench.json").write_text(json.dumps(results, indent=2) + "\n")
        rows.delete_topics()


if __name__ == "__main__":
    main()

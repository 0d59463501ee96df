"""The CPU rows of docs/performance.md, each beside its peer in one run. Writes build/bench.json."""

import argparse
import json
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

from benchmarks import step
from benchmarks.commands import freshrank, watch
from benchmarks.quality import read
from benchmarks.step import compare
from benchmarks.workload import fill_topics, write_workload
from streamer.config_file import load_config
from streamer.kafka_clients import Kafka
from streamer.loop import Loop
from tests.support.broker import open_broker

IMPRESSIONS = 1_000_000


def daemon_rate(path: Path, impressions: int = IMPRESSIONS) -> float:
    """From the command's start to its exit with a published version, on a fresh state."""
    name = uuid.uuid4().hex
    run = watch(
        freshrank("run", path, "--drain", "--set", f"state={name}", "--set", f"publish.topic={name}"),
        path.parent,
    )
    assert run.summary["counts"]["trained"] == impressions
    return impressions / run.seconds


def step_rate(path: Path) -> float:
    """Training alone, on the rows that a replay trains on."""
    config, ticks = load_config(path), []
    loop = Loop(config, lambda shown, labels: ticks.append((shown.samples, labels)))
    for stretch in read(config, path.parent):
        loop.advance(stretch)
    learner, began = Loop(config).learner, time.perf_counter()
    for samples, labels in ticks:
        learner.fit(samples, labels, 0)
    return IMPRESSIONS / (time.perf_counter() - began)


def measure(rows: list[str], folder: Path, address: str) -> dict:
    results = step.on_cpu() if {"S2", "S3"} & set(rows) else {}
    if not set(rows) - set(results):
        return results
    path = write_workload(folder / "s1", address)
    fill_topics(path)
    clean = float(np.median([daemon_rate(path) for _ in range(3)]))
    if "S1" in rows:
        script = watch([sys.executable, "-W", "ignore", "-m", "benchmarks.plain_script", str(path), str(IMPRESSIONS)])
        results["S1"] = compare(clean, IMPRESSIONS / script.seconds, against="the plain script")
    if "S6" in rows:
        files = [
            word
            for stream in ("impressions", "clicks")
            for word in (f"--{stream}", path.with_name(f"{stream}.parquet"))
        ]
        replay = watch(freshrank("replay", path, *files), folder / "replay")
        results["S6"] = compare(IMPRESSIONS / replay.seconds, step_rate(path), against="our step alone")
    if "bad" in rows:
        Kafka(load_config(path)).delete_topics(load_config(path).topics)
        path.write_text(path.read_text().replace("bench-", "bench-bad-"))
        fill_topics(path, bad_every=100)
        results["bad"] = compare(daemon_rate(path), clean, against="S1 without bad messages")
    Kafka(load_config(path)).delete_topics(load_config(path).topics)
    if "S9" in rows:
        path = write_workload(folder / "s9", address, scale=10)
        fill_topics(path)
        results["S9"] = compare(daemon_rate(path, 10 * IMPRESSIONS), clean, against="S1")
        Kafka(load_config(path)).delete_topics(load_config(path).topics)
    return results


def main() -> None:
    every_row = ["S1", "S2", "S3", "S6", "S9", "bad"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=every_row, default=every_row)
    rows = parser.parse_args().rows
    with open_broker() as broker, tempfile.TemporaryDirectory() as scratch:
        if not broker.is_real:
            sys.exit("the benchmarks need a real broker: Docker, or Java 17 and Maven")
        results = dict(sorted(measure(rows, Path(scratch), broker.address).items()))
    Path("build").mkdir(exist_ok=True)
    Path("build/bench.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"{'':4} {'ours, rows/s':>13} {'peer':>10} {'ratio':>6}  against")
    for row, result in results.items():
        print("{:4} {ours:13,} {peer:10,} {ratio:6.2f}  {against}".format(row, **result))


if __name__ == "__main__":
    main()

"""S8: POST /rank with 100 candidates, on S1's model and Feast views, beside a plain server.

Alone, it also times other sizes, a single connection, a warm and a cold cache, and the Ranker class.
"""

import argparse
import gc
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from benchmarks.commands import freshrank, watch
from benchmarks.http_load import Rate, load
from benchmarks.step import compare
from benchmarks.workload import CONTEXT, fill_topics, write_workload
from models.config import TrainConfig
from models.host import prepare_host
from ops.simulator import zipf
from streamer.config.file import load_config
from streamer.kafka.clients import Kafka
from streamer.ranker import Ranker
from tests.support.broker import free_port, open_broker

USERS, ITEMS = 200_000, 20_000
CONNECTIONS = 16
SECONDS = 30  # one lifetime of the Feast cache, so that filling it is paid for
REQUESTS = 80_000  # more than a server gets through in that time
WARM, COLD = "feast.cache=1h", "feast.cache=0"


def requests(candidates: int, count: int) -> Iterator[dict]:
    """Users and candidates follow Zipf's law, as in S1. No candidate comes twice in a request."""
    rng = np.random.default_rng(candidates)
    draws = zipf(rng, ITEMS, count * candidates * 4).reshape(count, -1)
    return (
        {
            "context": {"user_id": user, **{n: f"{n[:2]}-{rng.integers(size)}" for n, size in CONTEXT.items()}},
            "items": [{"item_id": item} for item in list(dict.fromkeys(drawn.tolist()))[:candidates]],
            "top": 10,
        }
        for user, drawn in zip(zipf(rng, USERS, count).tolist(), draws, strict=True)
    )


def bodies(candidates: int, count: int) -> Iterator[bytes]:
    return itertools.cycle([json.dumps(request).encode() for request in requests(candidates, count)])


@contextmanager
def trained(folder: Path, address: str) -> Iterator[Path]:
    path = write_workload(folder, address)
    try:
        fill_topics(path)
        watch(freshrank("run", path, "--drain"), folder)
        yield path
    finally:
        Kafka(load_config(path)).delete_topics(load_config(path).topics)


@contextmanager
def running(path: Path, plain: bool = False, *overrides: str) -> Iterator[int]:
    """Either server gets one core to itself, and the load comes from the others. Gives the port."""
    port, cores = free_port(), os.sched_getaffinity(0)
    command = freshrank("serve", path, "--quiet", "--port", port, *(f"--set={setting}" for setting in overrides))
    if plain:
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.plain_server", str(path), str(port)]
    os.sched_setaffinity(0, {max(cores)})
    with subprocess.Popen(command) as server:
        os.sched_setaffinity(0, cores - {max(cores)} or cores)
        try:
            first = itertools.repeat(json.dumps(next(requests(1, 1))).encode())
            while server.poll() is None:
                with suppress(ConnectionError, AssertionError):
                    load(port, first, 1, 0.5)
                    break
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()
            os.sched_setaffinity(0, cores)


def side_by_side(path: Path) -> dict:
    rates, sent = [], bodies(100, REQUESTS)
    for plain in (False, True):
        with running(path, plain) as port:
            rates.append(load(port, sent, CONNECTIONS, SECONDS))
    ours, peer = rates
    against = "a plain FastAPI server, in requests/s"
    return compare(ours.per_s, peer.per_s, against=against, ours_p99_ms=ours.p99_ms, peer_p99_ms=peer.p99_ms)


def s8(folder: Path, address: str) -> dict:
    with trained(folder / "s8", address) as path:
        return side_by_side(path)


def in_process(ranker: Ranker, sent: Iterator[bytes], seconds: float) -> Rate:
    latencies, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        request, began = json.loads(next(sent)), time.perf_counter()
        assert "missing_features" not in ranker.rank(**request)
        latencies.append(time.perf_counter() - began)
    return Rate.of(latencies, sum(latencies))


def details(path: Path, seconds: float) -> Iterator[tuple[str, int, Rate]]:
    """The two ends between which S8 lies. A few requests repeat, so a cache has all of them or, switched off, none."""
    sent = {candidates: bodies(candidates, 32) for candidates in (10, 100, 1000)}
    for name, plain, overrides in (("serve, warm", False, [WARM]), ("serve, cold", False, [COLD]), ("plain", True, [])):
        with running(path, plain, *overrides) as port:
            for candidates in sent:
                load(port, sent[candidates], 1, 1)
                for connections in (CONNECTIONS, 1):
                    rate = load(port, sent[candidates], connections, seconds)
                    yield f"{name}, {connections} at once", candidates, rate
    prepare_host(TrainConfig(threads=1))
    for name, override in (("Ranker, warm", WARM), ("Ranker, cold", COLD)):
        with Ranker(load_config(path, [override])) as ranker:
            ranker.wait(timeout_s=60)
            gc.freeze()
            for candidates in sent:
                in_process(ranker, sent[candidates], 1)
                yield name, candidates, in_process(ranker, sent[candidates], seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each further row; 0 leaves them out")
    seconds = parser.parse_args().seconds
    with open_broker() as broker, tempfile.TemporaryDirectory() as scratch:
        if not broker.is_real:
            sys.exit("the benchmarks need a real broker: Docker, or Java 17 and Maven")
        with trained(Path(scratch), broker.address) as path:
            print("S8", json.dumps(side_by_side(path)), flush=True)
            for name, candidates, rate in details(path, seconds) if seconds else ():
                print("{:28} {:5} items {:8,.0f}/s  p50 {:7.2f} ms  p99 {:7.2f} ms".format(name, candidates, *rate))


if __name__ == "__main__":
    main()

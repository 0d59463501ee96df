"""Many events with ever-new ids, through an unbroken daemon and through one that is killed again and again."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml

from benchmarks.commands import freshrank, watch
from benchmarks.workload import START_MS, send_table
from ops.simulator import zipf
from streamer.config.file import load_config
from streamer.kafka.clients import Kafka
from streamer.state.store import Store
from streamer.state.versions import Versions
from tests.support.broker import open_broker

CHUNK, IDS_MEMORY = 500_000, "100MB"


def write_config(folder: Path, address: str, prefix: str, name: str) -> Path:
    settings = {
        "kafka": {"bootstrap_servers": address},
        "impressions": {"topic": f"{prefix}-impressions", "time": "ts"},
        "clicks": {"topic": f"{prefix}-clicks", "time": "ts"},
        "join": {"key": "impression_id", "window": "30s"},
        "user": "user",
        "item": "item",
        "features": {},
        "model": {"name": "fm"},
        "train": {"batch_size": 1024},
        "ids": {"memory": IDS_MEMORY},
        "snapshot": {"every": "1s"},
        "publish": {"topic": f"{prefix}-{name}", "keep": 3},
        "state": name,
    }
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    return folder / f"{name}.yaml"


def produce(path: Path, count: int) -> int:
    """One impression a millisecond. Every fourth brings a new user, who soon leaves. Returns the clicks."""
    config, rng, clicks = load_config(path), np.random.default_rng(0), 0
    for first in range(0, count, CHUNK):
        number = np.arange(first, min(first + CHUNK, count))
        item = number // 1000 + zipf(rng, 5000, len(number))
        user = number // 4 + rng.integers(0, 10_000, len(number))
        shown = pa.table({"impression_id": number, "ts": START_MS + number, "user": user, "item": item})
        clicked = number[rng.random(len(number)) < 0.02 + item % 7 / 100]
        send_table(config, "impressions", shown)
        send_table(config, "clicks", pa.table({"impression_id": clicked, "ts": START_MS + clicked + 2000}))
        clicks += len(clicked)
    return clicks


def kill_at_random(path: Path, longest_s: float, rng: random.Random) -> int:
    """Returns how many impressions the daemon had trained in the snapshot that it resumed from."""
    with subprocess.Popen(freshrank("run", path), stderr=subprocess.PIPE, text=True) as daemon:
        line = next(line for line in daemon.stderr if "training" in line or "freshrank:" in line)
        time.sleep(rng.uniform(0, longest_s))
        if daemon.poll() is not None:
            sys.exit(f"the daemon stopped by itself: {line}{daemon.stderr.read()}")
        daemon.kill()
    return int(line.split("after ")[1].split()[0].replace(",", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=20_000_000)
    parser.add_argument("--kills", type=int, default=50)
    arguments = parser.parse_args()
    with open_broker() as broker, tempfile.TemporaryDirectory() as scratch:
        folder, prefix = Path(scratch), f"soak-{uuid.uuid4().hex[:8]}"
        unbroken_path, killed_path = (
            write_config(folder, broker.address, prefix, name) for name in ("unbroken", "killed")
        )
        clicks = produce(unbroken_path, arguments.impressions)
        unbroken = watch(freshrank("run", unbroken_path, "--drain"), folder / "out")
        rng, resumed_from, rate = random.Random(0), [0], arguments.impressions / unbroken.seconds
        for kills_left in range(arguments.kills, 0, -1):
            # Each life gets its share of what is left, so that every kill falls in the middle of the work.
            share_s = (arguments.impressions - resumed_from[-1]) / (kills_left + 5) / rate
            resumed_from.append(kill_at_random(killed_path, 1 + 2 * share_s, rng))
        killed = watch(freshrank("run", killed_path, "--drain"), folder / "out")
        versions = Versions(Store(str(folder / "killed")))
        ids = len(versions.weights(versions.chain(versions.current())[0])["keys"])
        Kafka(load_config(killed_path)).delete_topics([f"{prefix}-{name}" for name in ("impressions", "clicks")])
    counts = killed.summary["counts"]
    checks = {
        "every impression trained once": counts["trained"] == counts["impressions"] == arguments.impressions,
        "every click counted once": counts["positives"] == counts["clicks"] == clicks,
        "same digest as the unbroken run": killed.summary["model_digest"] == unbroken.summary["model_digest"],
    }
    report = {
        **checks,
        "seconds, unbroken": round(unbroken.seconds),
        "peak resident MB in each tenth of the unbroken run": [
            int(max(t)) for t in np.array_split(unbroken.resident_mb, 10)
        ],
        f"ids at the end, within {IDS_MEMORY}": ids,
        "impressions trained at every fifth restart": resumed_from[5::5],
    }
    print("\n".join(f"{name}: {json.dumps(value)}" for name, value in report.items()))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()

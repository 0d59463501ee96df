"""A user's folder: a config, logs, and ways to run freshrank on them."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from models.samples import Samples
from ops.cli import main
from ops.simulator import Shop
from streamer.backtest.reading import read_files
from streamer.config.file import build_config, load_config
from streamer.counts import COUNT_NAMES
from streamer.events import Events
from streamer.files.logs import open_logs

T0 = 1_700_000_040_000  # a whole minute
MINUTE = 60_000
SETTINGS = {
    "impressions": {"time": "ts"},
    "clicks": {"time": "ts"},
    "join": {"key": "impression_id", "window": "1m"},
    "user": "user_id",
    "item": "item_id",
    "features": {"segment": "categorical", "category": "categorical", "price": "numeric", "tags": "multi"},
    "model": {"layers": [16]},
    "train": {"device": "cpu"},
}


def merged(base, changes):
    return {
        **base,
        **{k: {**base[k], **v} if isinstance(v, dict) and k in base else v for k, v in changes.items()},
    }


def config_of(folder=None, **changes):
    return build_config(merged(SETTINGS, changes), folder or Path())


def shop_logs(minutes=20, per_minute=300, start_ms=T0, **shop):
    shop = Shop(**{"users": 300, "items": 60, "click_rate": 0.2, **shop})
    return shop.events(start_ms, start_ms + minutes * MINUTE, minutes * per_minute)


def events(key, time_ms, content=None):
    """Keys are small positive numbers here, and `origin` is the row."""
    key, time_ms = np.array(key, np.int64), np.array(time_ms, np.int64)
    samples = Samples.empty(len(key), 0) if content is None else Samples.from_matrix(np.array(content)[:, None])
    return Events.of(time_ms, key, np.arange(len(key)), samples)


def counts_of(summary):
    """Without the zeros, after checking that every event is in exactly one count."""
    counts = summary["counts"]
    assert tuple(counts) == COUNT_NAMES
    assert counts["impressions"] == sum(counts[name] for name in COUNT_NAMES[1:6])
    assert counts["clicks"] == sum(counts[name] for name in COUNT_NAMES[7:])
    return +Counter(counts)


def outcome(summary):
    return summary["counts"], summary["model_digest"]


def torchrun(workers, command, restarts=0):
    """On loopback. `command` begins with the interpreter."""
    options = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={workers}", f"--max-restarts={restarts}"
    return ["env", "GLOO_SOCKET_IFNAME=lo", command[0], "-m", "torch.distributed.run", *options, *command[1:]]


class Project:
    def __init__(self, folder, **changes):
        self.folder, self.path = folder, folder / "freshrank.yaml"
        self.settings = SETTINGS
        self.change(**changes)

    def change(self, **changes):
        self.settings = merged(self.settings, changes)
        self.path.write_text(yaml.safe_dump(self.settings))

    @property
    def config(self):
        return load_config(self.path)

    def files(self, impressions, clicks):
        """Tables become Parquet files. Paths stay as they are."""
        paths = []
        for name, log in (("impressions", impressions), ("clicks", clicks)):
            if isinstance(log, pa.Table):
                pq.write_table(log, self.folder / f"{name}.parquet")
            paths.append(self.folder / f"{name}.parquet" if isinstance(log, pa.Table) else log)
        return paths

    def stretches(self, impressions, clicks):
        logs = open_logs(self.config, *self.files(impressions, clicks))
        return (leg.stretch for leg in read_files(self.config, logs, self.folder))

    def train(self, impressions, clicks, on_trained=None):
        """A replay's loop in this process, which is quicker than the command. Returns the loop."""
        from streamer.loop import Loop

        loop = Loop(self.config, on_trained)
        for stretch in self.stretches(impressions, clicks):
            loop.advance(stretch)
        return loop

    def backtest(self, impressions, clicks):
        return self.train(impressions, clicks).final_summary()

    def replay(self, impressions, clicks, *arguments):
        """The command, in this process. Returns report.json and the predictions."""
        files = zip(("--impressions", "--clicks"), self.files(impressions, clicks), strict=True)
        words = [word for pair in files if pair[1] for word in pair]
        main(list(map(str, ["replay", self.path, *words, "--out", self.folder / "out", *arguments])))
        findings = json.loads((self.folder / "out/report.json").read_text())
        return findings, pq.read_table(self.folder / "out/predictions.parquet")

    def rejects(self):
        return [json.loads(line) for line in (self.folder / "rejects.jsonl").read_text().splitlines()]

    def command(self, name, *arguments):
        return [sys.executable, "-m", "ops", name, str(self.path), *map(str, arguments)]

    def by_torchrun(self, workers, name, *arguments, restarts=0):
        return torchrun(workers, self.command(name, *arguments), restarts)

    def cli(self, name, *arguments):
        return subprocess.run(self.command(name, *arguments), capture_output=True, text=True, cwd=self.folder)

    def refusal(self, name, *arguments):
        """The one line that a command fails with."""
        done = self.cli(name, *arguments, "--quiet")
        assert done.returncode == 1, done.stderr
        (line,) = done.stderr.splitlines()
        return line

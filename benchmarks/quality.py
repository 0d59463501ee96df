"""AUC, NE and rows a second for every model on KuaiRand as served, beside Vowpal Wabbit and river.

    python -m benchmarks.quality FOLDER    # a folder that examples/kuairand/prepare.py has filled
    python -m benchmarks.quality --labels  # join.labels: wait against eager, in simulated shops

The peers get the same features, ticks and delayed labels. Rows a second cover scoring, the join and training,
from events that are already decoded.
"""

import argparse
import importlib.util
import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from models.networks import NETWORKS
from models.samples import Samples
from streamer.backtest.reading import read_files
from streamer.backtest.rivals import Logistic, Rival
from streamer.config.file import load_config
from streamer.config.settings import Config
from streamer.events import Cursor, Events
from streamer.files.logs import open_logs
from streamer.intake.stretch import Stretch
from streamer.logs import log_to_stderr
from streamer.loop import Loop
from streamer.metrics import Quality
from streamer.training.join import Join
from streamer.training.schema import Schema
from tests.support.project import MINUTE, T0, Project, shop_logs


def read(config: Config, folder: Path) -> list[Stretch]:
    logs = open_logs(config, folder / "impressions.parquet", folder / "clicks.parquet")
    with tempfile.TemporaryDirectory() as scratch:
        return [leg.stretch for leg in read_files(config, logs, Path(scratch))]


def ours(config: Config, stretches: list[Stretch]) -> dict:
    loop, began = Loop(config), time.perf_counter()
    for stretch in stretches:
        loop.advance(stretch)
    return {**loop.served.summary(), "rate": loop.counts["trained"] / (time.perf_counter() - began)}


def peer(config: Config, stretches: list[Stretch], rival: Rival) -> dict:
    join, tick_ms = Join(config.join.window_ms, config.join.lateness_ms, Counter()), config.publish.every_ms
    shown = Cursor(Events.concat([stretch.impressions for stretch in stretches]))
    clicked = Cursor(Events.concat([stretch.clicks for stretch in stretches]))
    quality, trained, began = Quality(), 0, time.perf_counter()
    while (next_ms := min(shown.next_due_ms, join.next_close_ms)) < stretches[-1].until_ms:
        end_ms = (next_ms // tick_ms + 1) * tick_ms
        events = shown.pop_before(end_ms)
        scored = events.but(logit=rival.score(events, events.logit) if len(events) else events.logit)
        released, clicks, *_ = join.advance(scored, clicked.pop_before(end_ms), end_ms)
        quality.add(released.logit, clicks > 0)
        if len(released):
            rival.learn(released.samples, clicks > 0)
        trained += len(released)
    return {**quality.summary(), "rate": trained / (time.perf_counter() - began)}


class VowpalWabbit:
    def __init__(self, schema: Schema, rate: float) -> None:
        from vowpalwabbit import Workspace

        self._model = Workspace(f"--loss_function logistic -b 24 -l {rate} --quiet")

    def _lines(self, samples: Samples) -> Iterator[str]:
        keys, starts = samples.keys.tolist(), samples.row_starts.tolist()
        return ("| " + " ".join(f"k{key}" for key in keys[start:stop]) for start, stop in pairwise(starts))

    def score(self, impressions: Events, served: np.ndarray) -> np.ndarray:
        return np.array([self._model.predict(line) for line in self._lines(impressions.samples)], np.float32)

    def learn(self, samples: Samples, labels: np.ndarray) -> None:
        for line, label in zip(self._lines(samples), labels.tolist(), strict=True):
            self._model.learn(f"{2 * label - 1} {line}")


def show(name: str, result: dict) -> None:
    print(f"| {name} | {result['auc']:.4f} | {result['ne']:.4f} | {result['rate']:,.0f} |", flush=True)


def compare_models(folder: Path) -> None:
    print("| model | AUC | NE | rows/s |\n| --- | --- | --- | --- |")
    by_features: dict[str, list[Stretch]] = {}
    for name in NETWORKS:
        config = load_config(folder / "freshrank.yaml", [f"model.name={name}"])
        if str(config.kinds) not in by_features:
            by_features[str(config.kinds)] = read(config, folder)
        show(f"`{name}`", ours(config, by_features[str(config.kinds)]))
    config = load_config(folder / "freshrank.yaml")
    peers = {"river, logistic": Logistic}
    if importlib.util.find_spec("vowpalwabbit"):
        peers["Vowpal Wabbit, logistic"] = VowpalWabbit
    for name, kind in peers.items():
        rivals = (kind(Schema.of(config), rate) for rate in (0.05, 0.1, 0.25, 0.5))
        results = [peer(config, by_features[str(config.kinds)], rival) for rival in rivals]
        show(f"{name}, best of four rates", min(results, key=lambda result: result["ne"]))


def compare_labels() -> None:
    worlds = {
        "steady": ({}, "1m"),
        "items live an hour": ({"item_life_ms": 60 * MINUTE}, "20m"),
        "a sudden shift": ({"shift_ms": T0 + 150 * MINUTE}, "20m"),
        "0.5% clicked": ({"click_rate": 0.005}, "20m"),
        "half are clicked, minutes later": ({"click_rate": 0.5, "click_delay_ms": 5 * MINUTE}, "20m"),
    }
    print("| shop | window | `wait`: AUC, NE | `eager`: AUC, NE |\n| --- | --- | --- | --- |")
    for name, (shop, window) in worlds.items():
        logs, cells = shop_logs(200, 2000, **{"users": 20_000, "items": 300, "click_rate": 0.05, **shop}), []
        for labels in ("wait", "eager"):
            quality = Quality()

            def after_an_hour(shown: Events, clicked: np.ndarray, quality: Quality = quality) -> None:
                if shown.time_ms[0] >= T0 + 60 * MINUTE:
                    quality.add(shown.logit, clicked)

            with tempfile.TemporaryDirectory() as scratch:
                project = Project(Path(scratch), join={"window": window, "labels": labels}, model={"layers": [128, 64]})
                project.train(*logs, after_an_hour)
            cells.append("{auc:.3f}, {ne:.3f}".format(**quality.summary()))
        print(f"| {name} | {window} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("folder", type=Path, nargs="?")
    choice.add_argument("--labels", action="store_true")
    arguments = parser.parse_args()
    log_to_stderr(logging.ERROR)
    compare_labels() if arguments.labels else compare_models(arguments.folder)

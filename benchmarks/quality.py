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
from pathlib import Path

import numpy as np
from river import linear_model, optim

from models.networks import NETWORKS
from streamer.alarms import log_to_stderr
from streamer.config import Config
from streamer.config_file import load_config
from streamer.events import Cursor, Events
from streamer.intake import Stretch
from streamer.join import Join
from streamer.loop import Loop
from streamer.metrics import Quality
from streamer.replay import read_files
from streamer.tables import LogFile
from tests.support.project import MINUTE, T0, Project, shop_logs


def read(config: Config, folder: Path) -> list[Stretch]:
    logs = {stream: LogFile(folder / f"{stream}.parquet") for stream in config.streams}
    with tempfile.TemporaryDirectory() as scratch:
        return list(read_files(config, logs, Path(scratch), lambda: False))


def ours(config: Config, stretches: list[Stretch]) -> dict:
    loop, began = Loop(config), time.perf_counter()
    for stretch in stretches:
        loop.advance(stretch)
    return {**loop.served.summary(), "rate": loop.counts["trained"] / (time.perf_counter() - began)}


def peer(config: Config, stretches: list[Stretch], predict, learn) -> dict:
    """`predict(keys)` gives a logit. Both take one row, as a list of feature keys."""

    def rows(events: Events) -> Iterator[list[int]]:
        keys, starts = events.samples.keys.tolist(), events.samples.row_starts.tolist()
        return (keys[starts[i] : starts[i + 1]] for i in range(len(events)))

    join, tick_ms = Join(config.join.window_ms, config.join.lateness_ms, Counter()), config.publish.every_ms
    shown = Cursor(Events.concat([stretch.impressions for stretch in stretches]))
    clicked = Cursor(Events.concat([stretch.clicks for stretch in stretches]))
    quality, trained, began = Quality(), 0, time.perf_counter()
    while (next_ms := min(shown.next_due_ms, join.next_close_ms)) < stretches[-1].until_ms:
        end_ms = (next_ms // tick_ms + 1) * tick_ms
        events = shown.pop_before(end_ms)
        scored = events.but(logit=np.array([predict(keys) for keys in rows(events)], np.float32))
        released, clicks, *_ = join.advance(scored, clicked.pop_before(end_ms), end_ms)
        quality.add(released.logit, clicks > 0)
        for keys, count in zip(rows(released), clicks.tolist(), strict=True):
            learn(keys, count > 0)
        trained += len(released)
    return {**quality.summary(), "rate": trained / (time.perf_counter() - began)}


def vowpal_wabbit(config: Config, stretches: list[Stretch], rate: float) -> dict:
    from vowpalwabbit import Workspace

    model = Workspace(f"--loss_function logistic -b 24 -l {rate} --quiet")

    def line(keys: list[int]) -> str:
        return "| " + " ".join(f"k{key}" for key in keys)

    return peer(
        config,
        stretches,
        lambda k: model.predict(line(k)),
        lambda k, y: model.learn(f"{2 * y - 1} {line(k)}"),
    )


def river(config: Config, stretches: list[Stretch], rate: float) -> dict:
    model = linear_model.LogisticRegression(optim.AdaGrad(rate))

    def predict(keys: list[int]) -> float:
        probability = model.predict_proba_one(dict.fromkeys(keys, 1.0))[True]
        return np.log(probability / (1 - probability))

    return peer(config, stretches, predict, lambda keys, label: model.learn_one(dict.fromkeys(keys, 1.0), label))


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
    peers = {"river, logistic": river}
    if importlib.util.find_spec("vowpalwabbit"):
        peers["Vowpal Wabbit, logistic"] = vowpal_wabbit
    for name, run in peers.items():
        results = [run(config, by_features[str(config.kinds)], rate) for rate in (0.05, 0.1, 0.25, 0.5)]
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

"""`freshrank demo`: a simulated shop, the daemon and two subscribers, of which one stops updating."""

import logging
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import yaml
from rich.console import Console

from ops.embedded_broker import embedded_broker
from ops.feast_repo import create_repo
from ops.simulator import Shop
from ops.traffic import Traffic
from streamer.config.file import load_config
from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.kafka.clients import Kafka
from streamer.logs import log
from streamer.metrics import Quality
from streamer.units import now_ms

_MINUTE_MS = 60_000
_WARM_UP, _FREEZE, _SHIFT, _END = 4, 16, 20, 40  # minutes of the shop's time
_IMPRESSIONS_A_MINUTE = 2000
_PATIENCE_S = 180  # the first run compiles its kernels


def demo(address: str | None, seconds: float) -> None:
    console = Console(highlight=False)
    log.setLevel(logging.WARNING)  # or each version that a ranker loads would break up the table
    opening_ms = (now_ms() // _MINUTE_MS - 2 * _END) * _MINUTE_MS
    shop = Shop(click_rate=0.2, click_delay_ms=3000, shift_ms=opening_ms + _SHIFT * _MINUTE_MS)
    with ExitStack() as stack:
        with console.status("Starting the broker, Feast and the daemon"):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            kafka = {"bootstrap_servers": address} if address else stack.enter_context(embedded_broker())
            config = _write_config(folder, kafka)
            traffic = stack.enter_context(closing(Traffic(config, shop, opening_ms, _MINUTE_MS, _IMPRESSIONS_A_MINUTE)))
            if address:
                stack.callback(Kafka(config).delete_topics, config.topics)
            create_repo(folder / "feature_repo", shop.feast_views())
            for _ in range(_WARM_UP):
                traffic.send_a_step()
            daemon = stack.enter_context(_daemon(folder))
            from streamer.ranker import Ranker  # torch loads while the daemon starts

            rankers = {name: stack.enter_context(Ranker(config)) for name in ("fresh", "frozen")}
            _keep_pace(rankers["frozen"], traffic, daemon)
        _show(console, traffic, rankers, daemon, seconds)


def _write_config(folder: Path, kafka: dict[str, str]) -> Config:
    prefix = f"freshrank-demo-{uuid.uuid4().hex[:8]}"
    settings = {
        "kafka": kafka,
        "impressions": {"topic": f"{prefix}-impressions", "time": "ts"},
        "clicks": {"topic": f"{prefix}-clicks", "time": "ts"},
        "join": {"key": "impression_id", "window": "30s"},
        "user": "user_id",
        "item": "item_id",
        "features": {
            "device": "categorical",
            "price": "numeric",
            "tags": "multi",
            "users:segment": "categorical",
            "items:category": "categorical",
        },
        "feast": {"repo": "feature_repo"},
        "publish": {"topic": f"{prefix}-versions", "every": "30s"},
        "rejects": {"topic": f"{prefix}-rejects"},
        "monitor": {"port": 0},
    }
    (folder / "freshrank.yaml").write_text(yaml.safe_dump(settings))
    return load_config(folder / "freshrank.yaml")


@contextmanager
def _daemon(folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "ops", "run", str(folder / "freshrank.yaml"), "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _keep_pace(ranker: Any, traffic: Traffic, daemon: subprocess.Popen[bytes]) -> None:
    """The shop runs far faster than real time, so on a slow machine it waits for the daemon."""
    deadline = time.monotonic() + _PATIENCE_S
    while ranker.manifest is None or ranker.manifest.event_time_ms < traffic.now_ms - _MINUTE_MS:
        if daemon.poll() is not None or time.monotonic() > deadline:
            raise UserError("the demo's daemon has stopped publishing")
        time.sleep(0.02)


def _show(
    console: Console,
    traffic: Traffic,
    rankers: dict[str, Any],
    daemon: subprocess.Popen[bytes],
    seconds: float,
) -> None:
    console.print("Each row is two minutes in the shop, scored before anyone has clicked.\n")
    console.print("minute  version  fresh AUC  frozen AUC", style="bold")
    began, since_shift = time.monotonic(), {name: Quality() for name in rankers}
    for minute in range(_WARM_UP, _END, 2):
        if minute == _FREEZE:
            rankers["frozen"].close()
            console.print(f"  the frozen model stays at version {rankers['frozen'].version} from here on", style="cyan")
        if minute == _SHIFT:
            console.print("  tastes shift", style="yellow")
        row = {name: Quality() for name in rankers}
        for _ in range(2):
            _keep_pace(rankers["fresh"], traffic, daemon)
            impressions, clicks = traffic.next_step()
            labels = pc.is_in(impressions["impression_id"], clicks["impression_id"]).to_numpy()
            for name, ranker in rankers.items():
                scores = ranker.score(impressions.to_pylist()).scores
                for quality in (row[name], since_shift[name])[: 1 + (minute >= _SHIFT)]:
                    quality.add(np.log(scores / (1 - scores)), labels)
            traffic.send_a_step()
        fresh, frozen = (quality.summary()["auc"] or 0 for quality in row.values())
        lead = f"{frozen:10.3f}  [green]{'█' * round((fresh - frozen) * 100)}" if minute >= _FREEZE else ""
        console.print(f"{minute + 2:6}  {rankers['fresh'].version:7}  {fresh:9.3f}  {lead}")
        time.sleep(max(0, began + seconds * (minute + 2 - _WARM_UP) / (_END - _WARM_UP) - time.monotonic()))
    fresh, frozen = (quality.summary()["auc"] or 0 for quality in since_shift.values())
    console.print(
        f"\nSince the shift: AUC {fresh:.3f} for the fresh model, {frozen:.3f} for the frozen one.",
        style="bold",
    )

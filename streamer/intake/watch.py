"""Passes the daemon's status to whoever asks from another thread."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from streamer.alarms import Alarms
from streamer.intake.background import Producer
from streamer.intake.stretch import Stretch
from streamer.status import DaemonStatus

# The reading process hands over nothing while it waits for these, so they cannot travel in a stretch.
OUTAGES = ("kafka_down", "feast_down")


class Watch:
    def __init__(self) -> None:
        self.status: DaemonStatus | None = None
        self._reported_at = time.monotonic()
        self._outages = multiprocessing.get_context("spawn").RawArray("b", len(OUTAGES))

    def report(self, status: DaemonStatus) -> None:
        self.status, self._reported_at = status, time.monotonic()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._reported_at

    @property
    def outages(self) -> list[str]:
        return [name for name, is_active in zip(OUTAGES, self._outages, strict=True) if is_active]

    def around(self, produce: Producer) -> Producer:
        return partial(_sharing_outages, self._outages, produce)


def _sharing_outages(outages: Any, produce: Producer, stopping: Callable[[], bool]) -> Iterator[Stretch]:
    def share(alarm: str, is_active: bool) -> None:
        if alarm in OUTAGES:
            outages[OUTAGES.index(alarm)] = is_active

    Alarms.watchers.append(share)
    return produce(stopping)

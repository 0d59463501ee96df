"""Writes in the background, so that training goes on."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from streamer.alarms import Alarms
from streamer.retry import retry

_PATIENCE_S = 30  # with an outage, once the daemon waits for the job


class Writer:
    """Runs one job at a time. A job is a list of steps, and each is tried until it works."""

    def __init__(self, alarms: Alarms, alarm: str) -> None:
        self._alarms, self._alarm = alarms, alarm
        self._job: Future[None] | None = None
        self._give_up_at = float("inf")

    @property
    def busy(self) -> bool:
        """Raises what the last job raised, if that was no outage."""
        if self._job and self._job.done():
            self.finish()
        return self._job is not None

    def start(self, *steps: Callable[[], object]) -> None:
        self.finish()
        self._job = Future()
        threading.Thread(target=partial(self._run, steps, self._job), daemon=True).start()

    def finish(self) -> None:
        job, self._job = self._job, None
        if job:
            self._give_up_at = time.monotonic() + _PATIENCE_S
            job.result()
            self._give_up_at = float("inf")

    def _run(self, steps: tuple[Callable[[], object], ...], job: Future[None]) -> None:
        try:
            for step in steps:
                retry(step, self._alarms, self._alarm, lambda _: time.monotonic() > self._give_up_at)
        except BaseException as error:
            job.set_exception(error)
        else:
            job.set_result(None)

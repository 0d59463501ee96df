"""A deadline for reading Feast, whose clients cannot be interrupted and may never answer."""

import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from featurestore.errors import FeastUnavailableError

T = TypeVar("T")
Jobs = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

PATIENCE_S = 5.0  # with a read that hangs; it doubles each time, so that threads do not pile up
_MOST_PATIENCE_S = 300.0
REST_S = 1.0  # after late reads in a row, or a queue of requests would wait out one deadline after another


class FeastDeadline:
    """Reads of the online store run on a thread of their own. What the cache has needs no such detour."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._until = 0.0
        self._overdue: Future[Any] | None = None
        self._overdue_at, self._patience_s = 0.0, PATIENCE_S
        self._late_in_a_row = 0
        self._start_thread()

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Admits one caller at a time. The wait for a turn counts too."""
        until = time.monotonic() + seconds
        if not self._turn.acquire(timeout=seconds):
            raise FeastUnavailableError("Feast is busy with other reads")
        try:
            self._until = until
            yield
        finally:
            self._turn.release()

    def call(self, read: Callable[[], T]) -> T:
        """In a `within` block."""
        since_s = time.monotonic() - self._overdue_at
        if self._late_in_a_row > 1 and since_s < REST_S:
            raise FeastUnavailableError("Feast keeps answering too late")
        if self._overdue and not self._overdue.done():
            if since_s < self._patience_s:
                raise FeastUnavailableError("Feast has yet to answer an earlier read")
            self._end_thread()
            self._start_thread()
            self._patience_s = min(2 * self._patience_s, _MOST_PATIENCE_S)
        job: Future[T] = Future()
        self._jobs.put((read, job))
        try:
            result = job.result(max(self._until - time.monotonic(), 0))
        except TimeoutError:
            self._overdue, self._overdue_at = job, time.monotonic()
            self._late_in_a_row += 1
            raise FeastUnavailableError("Feast did not answer in time") from None
        self._overdue, self._patience_s, self._late_in_a_row = None, PATIENCE_S, 0
        return result

    def call_within(self, seconds: float, read: Callable[[], T]) -> T:
        with self.within(seconds):
            return self.call(read)

    def _start_thread(self) -> None:
        self._jobs, self._overdue = Jobs(), None
        # Unlike an executor's, a daemon thread that hangs does not keep the process from ending.
        threading.Thread(target=_work, args=(self._jobs,), daemon=True).start()
        self._end_thread = weakref.finalize(self, self._jobs.put, None)


def _work(jobs: Jobs) -> None:
    for read, job in iter(jobs.get, None):
        try:
            job.set_result(read())
        except Exception as error:
            job.set_exception(error)

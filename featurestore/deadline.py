"""A deadline for reading Feast, whose clients cannot be interrupted and may never answer."""

import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import pyarrow as pa

from featurestore.errors import FeastUnavailableError
from featurestore.lookup import ServingLookup, Timing
from featurestore.view import View

T = TypeVar("T")
Jobs = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

PATIENCE_S = 5.0  # with a read that hangs; it doubles each time, so that threads do not pile up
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

    def lookup(self, view: View, timing: Timing) -> ServingLookup:
        """It must be read in a `within` block."""
        return ServingLookup(cast(View, _TimedView(view, self._call)), timing)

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

    def _call(self, read: Callable[[], T]) -> T:
        since_s = time.monotonic() - self._overdue_at
        if self._late_in_a_row > 1 and since_s < REST_S:
            raise FeastUnavailableError("Feast keeps answering too late")
        if self._overdue and not self._overdue.done():
            if since_s < self._patience_s:
                raise FeastUnavailableError("Feast has yet to answer an earlier read")
            self._end_thread()
            self._start_thread()
            self._patience_s *= 2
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

    def _start_thread(self) -> None:
        self._jobs, self._overdue = Jobs(), None
        # Unlike an executor's, a daemon thread that hangs does not keep the process from ending.
        threading.Thread(target=_work, args=(self._jobs,), daemon=True).start()
        self._end_thread = weakref.finalize(self, self._jobs.put, None)


class _TimedView:
    def __init__(self, view: View, call: Callable[[Callable[[], Any]], Any]) -> None:
        self._view, self._call = view, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._view, name)

    def read_online(self, keys: Sequence[pa.Array]) -> Any:
        return self._call(partial(self._view.read_online, keys))


def _work(jobs: Jobs) -> None:
    for read, job in iter(jobs.get, None):
        try:
            job.set_result(read())
        except Exception as error:
            job.set_exception(error)

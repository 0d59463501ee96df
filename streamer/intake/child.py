"""A reading process, and the pipe to it."""

import gc
import multiprocessing
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from models.process import keep_freed_memory
from streamer.errors import EXPECTED, UserError
from streamer.logs import log, log_to_stderr


class Child:
    """Runs `work(pipe)`, which must be picklable, and must end when the pipe closes."""

    def __init__(self, work: Callable[[Connection], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_start, args=(work, theirs, log.getEffectiveLevel()))
        self._process.start()
        theirs.close()

    def receive(self) -> Any:
        """An exception that was sent is raised."""
        try:
            item = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise UserError(f"the reading process died, with exit code {self._process.exitcode}") from None
        if isinstance(item, Exception):
            raise item
        return item

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self.pipe.close()


def as_sendable(error: Exception) -> Exception:
    if isinstance(error, EXPECTED):
        return error
    return RuntimeError(f"the reading process failed:\n{''.join(traceback.format_exception(error))}")


def _start(work: Callable[[Connection], None], pipe: Connection, log_level: int) -> None:
    # A terminal or a supervisor signals the whole group. The parent decides when this process ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log_to_stderr(log_level)
    # The Kafka client makes several objects for each record, and none of them is in a cycle.
    gc.set_threshold(1_000_000)
    keep_freed_memory()
    work(pipe)

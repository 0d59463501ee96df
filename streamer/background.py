"""Runs the intake in a process of its own, so that reading and Feast do not share the GIL with training."""

import gc
import multiprocessing
import os
import queue
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

from streamer.alarms import log, log_to_stderr
from streamer.errors import EXPECTED, UserError
from streamer.intake import Stretch

_STRETCHES_AHEAD = 4

Producer = Callable[[Callable[[], bool]], Iterator[Stretch]]


class BackgroundReader:
    """Iterates over `produce(stopping)`, which must be picklable. It starts at once, while the caller loads torch."""

    def __init__(self, produce: Producer) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = produce, theirs, log.getEffectiveLevel()
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def stop(self) -> None:
        """Ask for a last stretch. Safe in a signal handler."""
        with suppress(OSError):
            self._pipe.send_bytes(b"stop")

    def __iter__(self) -> Iterator[Stretch]:
        while True:
            try:
                item = self._pipe.recv()
            except (EOFError, OSError):
                self._process.join()
                raise UserError(f"the reading process died, with exit code {self._process.exitcode}") from None
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item


def _serve(produce: Producer, pipe: Connection, log_level: int) -> None:
    # A terminal or a supervisor signals the whole group. The parent decides when this process ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log_to_stderr(log_level)
    # The client makes several objects for each record, and none of them is in a cycle.
    gc.set_threshold(1_000_000)
    stop = threading.Event()
    items: queue.Queue[Stretch | Exception | None] = queue.Queue(_STRETCHES_AHEAD)
    threading.Thread(target=_send, args=(pipe, items), daemon=True).start()
    listener = threading.Thread(target=_listen, args=(pipe, stop), daemon=True)
    listener.start()
    try:
        for stretch in produce(stop.is_set):
            items.put(stretch)
        items.put(None)
    except EXPECTED as error:
        items.put(error)
    except Exception:
        items.put(RuntimeError(f"the reading process failed:\n{traceback.format_exc()}"))
    listener.join()


def _send(pipe: Connection, items: queue.Queue[Stretch | Exception | None]) -> None:
    with suppress(OSError):
        while True:
            pipe.send(items.get())


def _listen(pipe: Connection, stop: threading.Event) -> None:
    with suppress(EOFError, OSError):
        while pipe.recv_bytes():
            stop.set()
    os._exit(0)  # the parent is gone

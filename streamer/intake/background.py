"""Runs the intake in a process of its own, so that reading and Feast do not share the GIL with training."""

import os
import pickle
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Generic, Self, TypeVar

from streamer.intake.child import Child, as_sendable

_STRETCHES_AHEAD = 3

T = TypeVar("T")
Producer = Callable[[Callable[[], bool]], Iterator[T]]


class BackgroundReader(Generic[T]):
    """Iterates over `produce(stopping)`, which must be picklable. It starts at once, while the caller loads torch."""

    def __init__(self, produce: Producer[T]) -> None:
        self._child, self._receiver = Child(partial(_serve, produce)), ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._receiver.shutdown()
        self._child.close()

    def stop(self) -> None:
        """Ask for a last stretch. Safe in a signal handler."""
        with suppress(OSError):
            self._child.pipe.send_bytes(b"stop")

    def __iter__(self) -> Iterator[T]:
        """Each item comes through the pipe while the caller works on the one before."""
        coming = self._receiver.submit(self._child.receive)
        while (item := coming.result()) is not None:
            coming = self._receiver.submit(self._child.receive)
            yield item


def _serve(produce: Producer[Any], pipe: Connection) -> None:
    stop = threading.Event()
    items: queue.Queue[Any] = queue.Queue(_STRETCHES_AHEAD)
    threading.Thread(target=_send, args=(pipe, items), daemon=True).start()
    listener = threading.Thread(target=_listen, args=(pipe, stop), daemon=True)
    listener.start()
    try:
        for item in produce(stop.is_set):
            items.put(item)
        items.put(None)
    except Exception as error:
        items.put(as_sendable(error))
    listener.join()


def _send(pipe: Connection, items: queue.Queue[Any]) -> None:
    with suppress(OSError):
        while True:
            pipe.send_bytes(pickle.dumps(items.get(), 5))  # this protocol copies an array once, not twice


def _listen(pipe: Connection, stop: threading.Event) -> None:
    with suppress(EOFError, OSError):
        while pipe.recv_bytes():
            stop.set()
    os._exit(0)  # the parent is gone

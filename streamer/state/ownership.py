"""Makes sure that one daemon at a time writes to a store."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from streamer.errors import UnavailableError, UserError
from streamer.logs import log
from streamer.state.store import Store

HEARTBEAT_S, LEASE_S = 2.0, 15.0


@contextmanager
def own(store: Store) -> Iterator[Callable[[], None]]:
    """Gives a check to call before each write. It raises if another daemon has taken over."""
    if store.folder is None:
        with _Lease(store).held() as check:
            yield check
        return
    lock = FileLock(store.folder / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise _taken(store) from None
    except OSError as error:
        raise UserError(f"state: cannot write to {store.url}: {error.strerror}") from error
    try:
        store.delete_partial_files()
        yield lambda: None
    finally:
        lock.release()


def _taken(store: Store) -> UserError:
    return UserError(f"another freshrank daemon is using the state in {store.url}")


class _Lease:
    """For stores without locks. The owner is whoever created the highest-numbered file, and keeps rewriting it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._epoch = 0

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._acquire()
        stop = threading.Event()
        heart = threading.Thread(target=self._beat, args=(stop,), daemon=True)
        heart.start()
        try:
            yield self._check
        finally:
            stop.set()
            heart.join()
            with suppress(UnavailableError):
                self._store.write_json(_name(self._epoch), None)

    def _acquire(self) -> None:
        epochs = self._store.numbers("owner", ".json")
        last = epochs[-1] if epochs else 0
        self._outwait(last)
        self._epoch = last + 1
        try:
            self._store.create_exclusively(_name(self._epoch), b'"starting"')
        except FileExistsError:
            raise _taken(self._store) from None
        self._check()
        for epoch in epochs[:-1]:
            self._store.delete(_name(epoch))

    def _outwait(self, epoch: int) -> None:
        """Returns once that owner has left, or has been silent for a whole lease."""
        beat = self._store.read_json(_name(epoch))
        if beat is None:
            return
        log.info("waiting up to %.0f s to see whether the store's last owner is alive", LEASE_S)
        pause_s = HEARTBEAT_S / 4
        for _ in range(round(LEASE_S / pause_s)):  # by a deadline, one slow read of ours would pass for its silence
            time.sleep(pause_s)
            latest = self._store.read_json(_name(epoch))
            if latest is None:
                return
            if latest != beat:
                raise _taken(self._store)

    def _beat(self, stop: threading.Event) -> None:
        while not stop.wait(HEARTBEAT_S):
            with suppress(UnavailableError):
                self._store.write_json(_name(self._epoch), uuid.uuid4().hex)

    def _check(self) -> None:
        if max(self._store.numbers("owner", ".json"), default=0) > self._epoch:
            raise _taken(self._store)


def _name(epoch: int) -> str:
    return f"owner/{epoch:010d}.json"

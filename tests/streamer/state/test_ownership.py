"""On a store without locks."""

import threading
import time
import uuid
from contextlib import ExitStack, suppress

import pytest

from streamer.errors import UserError
from streamer.state import ownership
from streamer.state.ownership import own
from streamer.state.store import Store


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(ownership, "HEARTBEAT_S", 0.05)
    return Store(f"memory://{uuid.uuid4().hex}")


def test_a_living_owner_keeps_the_store_until_it_leaves(store):
    with own(store) as check:
        with pytest.raises(UserError, match="another freshrank daemon"), own(store):
            pass
        check()
    with own(store) as check:
        check()


def test_an_owner_that_hangs_is_replaced_and_may_write_no_more(store, monkeypatch):
    with monkeypatch.context() as patch, ExitStack() as stack:
        patch.setattr(ownership._Lease, "_beat", lambda *_: None)
        patch.setattr(ownership, "LEASE_S", 0.2)
        check_old = stack.enter_context(own(store))
        stack.enter_context(own(store))()
        with pytest.raises(UserError, match="another freshrank daemon"):
            check_old()


def test_one_slow_read_does_not_unseat_a_living_owner(store, monkeypatch):
    monkeypatch.setattr(ownership, "LEASE_S", 0.5)
    rival, delays_s, answers = Store(store.url), iter([0, 0.6]), iter(["a beat", "a beat", "the next beat"])
    monkeypatch.setattr(rival, "read_json", lambda name: time.sleep(next(delays_s, 0)) or next(answers))
    with own(store), pytest.raises(UserError, match="another freshrank daemon"), own(rival):
        pass


def test_of_many_that_start_together_one_wins(store):
    owners, together = [], threading.Barrier(8)

    def compete():
        with ExitStack() as stack:
            together.wait()
            with suppress(UserError):
                owners.append(stack.enter_context(own(store)))
            together.wait()

    threads = [threading.Thread(target=compete) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(owners) == 1

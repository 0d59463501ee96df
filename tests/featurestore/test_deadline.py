import threading
from types import SimpleNamespace

import pytest

from featurestore.deadline import FeastDeadline
from featurestore.errors import FeastUnavailableError


@pytest.fixture
def store():
    """It hangs on the key "hangs", and answers any other with itself."""
    released, asked, deadline = threading.Event(), [], FeastDeadline()

    def read_online(key):
        asked.append(key)
        return released.wait() if key == "hangs" else key

    def read(key, seconds):
        return deadline.call_within(seconds, lambda: read_online(key))

    yield SimpleNamespace(read=read, asked=asked, deadline=deadline)
    released.set()


def test_a_read_that_hangs_fails_the_next_at_once_and_is_then_left_behind(store):
    store.deadline._patience_s = 3600
    with pytest.raises(FeastUnavailableError, match="in time"):
        store.read("hangs", 0.01)
    with pytest.raises(FeastUnavailableError, match="earlier read"):
        store.read("skipped", 60)
    store.deadline._patience_s = 0
    assert store.read("answered", 60) == "answered"
    assert "skipped" not in store.asked


def test_a_store_that_is_late_twice_gets_a_rest(store, monkeypatch):
    monkeypatch.setattr("featurestore.deadline.REST_S", 3600)
    store.deadline._patience_s = 0
    for message in ("in time", "in time", "keeps answering too late"):
        with pytest.raises(FeastUnavailableError, match=message):
            store.read("hangs", 0.01)
    monkeypatch.setattr("featurestore.deadline.REST_S", 0)
    assert store.read("answered", 60) == "answered"

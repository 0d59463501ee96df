import threading
from types import SimpleNamespace

import pyarrow as pa
import pytest

from featurestore.errors import FeastUnavailableError
from featurestore.lookup import Timing
from streamer.feast_deadline import FeastDeadline


def test_a_read_that_hangs_fails_the_next_at_once_and_is_then_left_behind(monkeypatch):
    released, asked = threading.Event(), []

    def read_online(keys):
        asked.append(keys)
        return released.wait() if keys == "hangs" else keys

    deadline = FeastDeadline()
    view = deadline.lookup(SimpleNamespace(read_online=read_online, schema=pa.schema([])), Timing()).view

    def read(keys, seconds):
        with deadline.within(seconds):
            return view.read_online(keys)

    with pytest.raises(FeastUnavailableError, match="in time"):
        read("hangs", 0.01)
    with pytest.raises(FeastUnavailableError, match="earlier read"):
        read("skipped", 60)
    monkeypatch.setattr(deadline, "_patience_s", 0)
    assert read("answered", 60) == "answered"
    assert "skipped" not in asked
    released.set()

"""Waiting out an outage."""

import time
from collections.abc import Callable
from typing import TypeVar

from featurestore.errors import FeastUnavailableError
from streamer.alarms import Alarms
from streamer.errors import UnavailableError

T = TypeVar("T")
OUTAGES = (UnavailableError, FeastUnavailableError)


def retry(action: Callable[[], T], alarms: Alarms, alarm: str, give_up: Callable[[float], bool]) -> T:
    """Try until it works, with an alarm meanwhile. `give_up` is given the seconds that have passed."""
    began, pause_s = time.monotonic(), 0.1
    while True:
        try:
            result = action()
        except OUTAGES as error:
            if give_up(time.monotonic() - began):
                raise
            alarms.update(alarm, f"{error}; trying again")
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 2)
        else:
            alarms.update(alarm, None)
            return result

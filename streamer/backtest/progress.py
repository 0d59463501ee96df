"""Says how far a long replay has come."""

import time

from streamer.logs import log
from streamer.units import roughly

EVERY_S = 15


class Progress:
    """Work is counted in impressions times runs."""

    def __init__(self, runs: int) -> None:
        self._runs, self._done = runs, 0
        self._began: float | None = None
        self._shown_at = time.monotonic()

    def add(self, work: int, impressions: int) -> None:
        now = time.monotonic()
        self._began = self._began or now
        self._done += work
        if now - self._shown_at >= EVERY_S and work < self._done < self._runs * impressions:
            share, self._shown_at = self._done / (self._runs * impressions), now
            left = roughly(1000 * max((now - self._began) * (1 - share) / share, 2))
            log.info("replayed %.0f%% of %s impressions; about %s left", 100 * share, f"{impressions:,}", left)

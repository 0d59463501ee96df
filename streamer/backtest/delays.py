"""How long after their impressions clicks come, whatever the window."""

from typing import Any

import numpy as np

from streamer.backtest.key_sample import KeySample
from streamer.config.sections import JoinConfig
from streamer.events import Events

_MOST_EVENTS = 1_000_000


def match(
    shown_keys: np.ndarray, shown_ms: np.ndarray, clicked_keys: np.ndarray, clicked_ms: np.ndarray, lateness_ms: int
) -> np.ndarray:
    """For each click, the last impression with its key that came before it, else the first after it, else -1."""
    clicked, groups = np.unique(clicked_keys, return_inverse=True)
    rows = np.flatnonzero(np.isin(shown_keys, clicked))
    if not len(rows):
        return np.full(len(groups), -1)
    # Complex numbers sort by their real part, and then by the other.
    places = clicked.searchsorted(shown_keys[rows]) + 1j * shown_ms[rows]
    order = places.argsort()
    after = places[order].searchsorted(groups + 1j * (clicked_ms + lateness_ms), side="right")
    before, after = (rows[order.take(at, mode="clip")] for at in (after - 1, after))
    return np.select([shown_keys[before] == clicked_keys, shown_keys[after] == clicked_keys], [before, after], -1)


class Delays:
    def __init__(self, join: JoinConfig, to_ms: int) -> None:
        """Impressions from `to_ms` on are left out."""
        self._join, self._to_ms = join, to_ms
        self._sample = KeySample(_MOST_EVENTS)

    def add(self, impressions: Events, clicks: Events) -> None:
        for events, is_click in ((impressions, False), (clicks, True)):
            self._sample.add(events.key, events.time_ms, np.full(len(events), is_click))

    def summary(self) -> dict[str, Any]:
        """Shares of the sampled clicks, and the percentiles from 0 to 100 of the delays of those with an impression."""
        keys, time_ms, is_click = self._sample.columns()
        shown_ms, clicked_ms = time_ms[~is_click], time_ms[is_click]
        found = match(keys[~is_click], shown_ms, keys[is_click], clicked_ms, self._join.lateness_ms)
        delays = clicked_ms[found >= 0] - shown_ms[found[found >= 0]]
        found = found[(found >= 0) | (clicked_ms < self._to_ms)]
        clicks = max(len(found), 1)
        early, late = int((delays < -self._join.lateness_ms).sum()), int((delays > self._join.window_ms).sum())
        return {
            "sampled_clicks": len(found),
            "window_ms": self._join.window_ms,
            "in_window": (len(delays) - early - late) / clicks,
            "too_late": late / clicks,
            "too_early": early / clicks,
            "no_impression": (len(found) - len(delays)) / clicks,
            "percentiles_ms": np.percentile(delays, range(101), method="lower").tolist() if len(delays) else [],
        }

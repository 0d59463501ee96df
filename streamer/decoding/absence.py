"""Notices a feature that has stopped coming, as after a producer's renaming or when Feast's values expire."""

from collections import Counter
from collections.abc import Collection, Iterable

from models.samples import Samples
from streamer.alarms import Alarms

ENOUGH_ROWS = 10_000


class Absence:
    def __init__(self, alarms: Alarms, optional: Collection[str], rows_are: str) -> None:
        self._alarms, self._optional, self._rows_are = alarms, optional, rows_are
        self._rows_without: Counter[str] = Counter()

    def watch(self, features: Iterable[str], samples: Samples) -> None:
        if not len(samples):
            return
        absent = (name for name, came in zip(features, samples.lengths.max(axis=0), strict=True) if not came)
        self._rows_without = Counter({name: self._rows_without[name] + len(samples) for name in absent})
        gone = [name for name, rows in self._rows_without.items() if rows >= ENOUGH_ROWS and name not in self._optional]
        message = f"none of the last {ENOUGH_ROWS:,} {self._rows_are} has {', '.join(gone)}" if gone else None
        self._alarms.update("features_absent", message)

"""Guesses the join key and the window, by trying them on the samples."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from models.hashing import mix_pairs
from ops.init.sample import Sample
from streamer.backtest.delays import match
from streamer.files.csv_files import loose
from streamer.units import parse_duration_ms

_MOST_PAIRS, _LONGEST_KEY = 9, 3
_EARLIEST_MS, _LATEST_MS = -60_000, 86_400_000
_WINDOWS = ("10s", "30s", "1m", "2m", "5m", "10m", "20m", "30m", "1h", "2h", "6h", "1d")

Pair = tuple[str, str]  # a field's names in the impression and in the click


class Timed(NamedTuple):
    sample: Sample
    field: str | None
    time_ms: np.ndarray


class Trial(NamedTuple):
    key: Sequence[Pair]
    unique: float  # the share of impressions that have a key of their own
    clicked: np.ndarray  # the impression of each click that has one
    delays_ms: np.ndarray


def try_key(shown: Timed, clicks: Timed, key: Sequence[Pair]) -> Trial:
    shown_keys = reduce(mix_pairs, (shown.sample.ids[name] for name, _ in key))
    click_keys = reduce(mix_pairs, (clicks.sample.ids[name] for _, name in key))
    found = match(shown_keys, shown.time_ms, click_keys, clicks.time_ms, -_EARLIEST_MS)
    delays = clicks.time_ms - shown.time_ms[found]
    near = (found >= 0) & (click_keys != 0) & (delays >= _EARLIEST_MS) & (delays <= _LATEST_MS)
    return Trial(key, len(np.unique(shown_keys)) / len(shown_keys), found[near], delays[near])


def guess_key(shown: Timed, clicks: Timed) -> Trial | None:
    """The shortest key that finds the clicks' impressions, and tells impressions apart as well as any."""
    pairs = _candidates(shown.sample, clicks.sample)
    keys = [key for size in range(1, _LONGEST_KEY + 1) for key in combinations(pairs, size)]
    trials = []
    for key in (key for key in keys if all(len(set(side)) == len(key) for side in zip(*key, strict=True))):
        trials.append(trial := try_key(shown, clicks, key))
        if len(key) == trial.unique == 1 and key[0][0] != shown.field and len(trial.clicked) > len(clicks.sample) / 2:
            return trial
    most = max((len(trial.clicked) for trial in trials if trial.unique > 0.5), default=0)
    good = [trial for trial in trials if len(trial.clicked) > 0.8 * most > 0]
    best = max(good, key=lambda trial: trial.unique, default=None)
    if best and shown.field in dict(best.key):  # with more traffic than in the sample, times would collide
        return max(good, key=lambda trial: (trial.unique, len(trial.key)))
    return best


def _candidates(shown: Sample, clicks: Sample) -> list[Pair]:
    """Fields with values in common. Those of like names come first, as small numbers overlap by chance."""
    scored = []
    own = {name: np.unique(ids[ids != 0]) for name, ids in shown.ids.items() if shown.distinct[name] > 1}
    for other, ids in clicks.ids.items():
        values = np.unique(ids[ids != 0])
        has_twin = any(loose(name) == loose(other) for name in own)
        for name in (name for name in own if not has_twin or loose(name) == loose(other)):
            common = int((own[name].take(own[name].searchsorted(values), mode="clip") == values).sum())
            if common > 1 and common > 0.05 * min(len(values), len(own[name])):
                scored.append((has_twin, common / len(values) * common / len(own[name]) ** 0.5, (name, other)))
    return [pair for *_, pair in sorted(scored, reverse=True)[:_MOST_PAIRS]]


def window_for(delays_ms: np.ndarray) -> tuple[str, float]:
    """The shortest round window that holds 99% of the clicks, and the share that it holds."""
    shares = {window: float((delays_ms <= parse_duration_ms(window)).mean()) for window in _WINDOWS}
    return next((window, share) for window, share in shares.items() if share >= 0.99)

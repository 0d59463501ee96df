"""The quality of several runs on the same rows: over time, by segment, by user, and with intervals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from models.hashing import mix_pairs
from models.keymap import ABSENT, KeyMap
from streamer.backtest.grouped_auc import grouped_auc
from streamer.backtest.key_sample import KeySample
from streamer.events import END_OF_TIME
from streamer.metrics import LARGEST_LOGIT, as_json, figures, sigmoid, tally

WARM_UP_SHARE = 0.2
_WARM_UP_BLOCKS, _BLOCKS, _FEWEST_BLOCKS = 8, 32, 8
_BINS, _RESAMPLES = 8192, 1000
_MOST_USER_SCORES = 4_000_000
# A row's segment is 1 for a new user plus 2 for a new item.
_SEGMENTS = {"new_users": [1, 3], "known_users": [0, 2], "new_items": [2, 3], "known_items": [0, 1]}


def block_edges(sampled_ms: np.ndarray, warm_up_ms: int | None) -> tuple[np.ndarray, int]:
    """The times between blocks with about equally many impressions, and the one of them that ends the warm-up."""
    if not len(sampled_ms):
        return np.array([END_OF_TIME]), END_OF_TIME
    # From the first thousandth on, as a stray time may be years earlier.
    first_ms, by_share_ms = (int(sampled_ms[int(len(sampled_ms) * share)]) for share in (0.001, WARM_UP_SHARE))
    end_ms = by_share_ms if warm_up_ms is None else first_ms + warm_up_ms
    parts = zip(np.split(sampled_ms, [sampled_ms.searchsorted(end_ms)]), (_WARM_UP_BLOCKS, _BLOCKS), strict=True)
    edges = [times[np.arange(1, blocks) * len(times) // blocks] for times, blocks in parts if len(times)]
    return np.unique(np.concatenate([[end_ms], *edges])), end_ms


class Scorecard:
    """All figures but those over time leave the warm-up out. An id is new for one window after its first impression."""

    def __init__(
        self, names: Sequence[str], edges_ms: np.ndarray, warmed_up_ms: int, window_ms: int, tick_ms: int
    ) -> None:
        self._names, self._edges_ms, self._window_ms = list(names), edges_ms, window_ms
        self._tick_ms = tick_ms
        self._blocks = len(edges_ms) + 1
        self._judged = slice(int(edges_ms.searchsorted(warmed_up_ms, side="right")), self._blocks)
        # The slices are the blocks, and then the four segments.
        self._histograms = np.zeros((len(names), self._blocks + 4, 2, _BINS), np.int64)
        self._sums = np.zeros((len(names), self._blocks + 4, 2))
        self._time_sums = np.zeros(self._blocks)
        self._first_seen = KeyMap()
        self._by_user = KeySample(_MOST_USER_SCORES // len(names))

    def add(
        self, time_ms: np.ndarray, users: np.ndarray, items: np.ndarray, labels: np.ndarray, logits: np.ndarray
    ) -> None:
        """Rows in time order, with float32 logits [runs, rows]. A row that a run has no score for counts for none."""
        segments = self._is_new(users, time_ms) + 2 * self._is_new(items, time_ms)
        blocks = self._edges_ms.searchsorted(time_ms, side="right")
        scored = np.isfinite(logits).all(axis=0)
        judged = scored & (blocks >= self._judged.start)
        self._time_sums += np.bincount(blocks[scored], time_ms[scored], self._blocks)
        for rows, slices in ((scored, blocks), (judged, self._blocks + segments)):
            for run in range(len(logits)):
                tally(self._histograms[run], self._sums[run], slices[rows], logits[run, rows], labels[rows])
        self._by_user.add(users[judged], time_ms[judged] // self._tick_ms, labels[judged], logits.T[judged])

    def _is_new(self, ids: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
        unknown = np.flatnonzero((self._first_seen.get(ids) == ABSENT) & (ids != 0))[::-1]  # the earliest is put last
        self._first_seen.put(ids[unknown], time_ms[unknown])
        return (ids == 0) | (time_ms - self._first_seen.get(ids) <= self._window_ms)

    def run_summary(self, name: str) -> dict[str, Any]:
        run = self._names.index(name)
        histograms, sums = self._histograms[run], self._sums[run]

        def pooled(slices: slice | np.ndarray) -> dict[str, Any]:
            found = figures(histograms[slices].sum(axis=0), sums[slices].sum(axis=0))
            return {"rows": int(histograms[slices].sum())} | {name: as_json(value) for name, value in found.items()}

        over_time = figures(histograms[: self._blocks], sums[: self._blocks])
        return {
            **pooled(self._judged),
            **self._user_aucs(run),
            "segments": {name: pooled(self._blocks + np.array(parts)) for name, parts in _SEGMENTS.items()},
            "over_time": {name: as_json(values) for name, values in over_time.items()},
            "reliability": _reliability(histograms[self._judged].sum(axis=0)),
        }

    def blocks_summary(self) -> dict[str, Any]:
        rows = self._histograms[0, : self._blocks].sum(axis=(1, 2))
        return {"rows": rows.tolist(), "mean_ms": as_json(self._time_sums / np.where(rows, rows, np.nan))}

    @property
    def user_share(self) -> float:
        """Of the users that the per-user AUC covers."""
        return self._by_user.share

    def _user_aucs(self, run: int) -> dict[str, float | None]:
        """A visit is a user's impressions in one tick, which one version has scored."""
        if not (columns := self._by_user.columns()):
            return {"user_auc": None, "visit_auc": None}
        users, ticks, labels, logits = columns
        groups = {"user_auc": users, "visit_auc": mix_pairs(users, ticks + 1)}
        return {name: grouped_auc(keys, logits[:, run], labels) for name, keys in groups.items()}

    @cached_property
    def _resampled(self) -> list[dict[str, np.ndarray]]:
        """Each run's figures on the same draws of whole blocks, as rows that are close in time are not independent."""
        blocks = np.flatnonzero(self._histograms[0, self._judged].any(axis=(1, 2))) + self._judged.start
        if len(blocks) < _FEWEST_BLOCKS:
            return []
        draws = np.random.default_rng(0).multinomial(len(blocks), np.ones(len(blocks)) / len(blocks), _RESAMPLES)
        weights, resampled = draws.astype(np.float64), []
        for histograms, sums in zip(self._histograms[:, blocks], self._sums[:, blocks], strict=True):
            used = histograms[..., histograms.any(axis=(0, 1))].astype(np.float64)
            resampled.append(figures(np.tensordot(weights, used, 1), weights @ sums))
        return resampled

    def difference(self, name: str, other: str) -> dict[str, Any]:
        """`name` less `other`, each figure with its 95% interval if there are enough blocks for one."""
        runs = [self._names.index(each) for each in (name, other)]
        whole = figures(*(part[runs, self._judged].sum(axis=1) for part in (self._histograms, self._sums)))
        result = {}
        for figure in ("auc", "ne"):
            drawn = np.subtract(*(self._resampled[run][figure] for run in runs)) if self._resampled else np.empty(0)
            drawn = drawn[np.isfinite(drawn)]
            interval = np.percentile(drawn, [2.5, 97.5]).tolist() if len(drawn) > 0.9 * _RESAMPLES else None
            result[figure] = {"difference": as_json(whole[figure][0] - whole[figure][1]), "interval": interval}
        return result


def _reliability(histogram: np.ndarray) -> dict[str, list[float]]:
    """The predicted and the real click rate in each tenth of the rows, by score."""
    rows = histogram.sum(axis=0)
    tenths = (rows.cumsum() - rows) * 10 // max(rows.sum(), 1)
    centres = sigmoid(((np.arange(_BINS) + 0.5) / _BINS - 0.5) * 2 * LARGEST_LOGIT)
    shown, predicted, clicked = (np.bincount(tenths, weights) for weights in (rows, rows * centres, histogram[1]))
    used = shown > 0
    return {"predicted": (predicted[used] / shown[used]).tolist(), "real": (clicked[used] / shown[used]).tolist()}

"""Live rates: decayed counts of impressions and clicks for each id, turned into buckets.

The caller owns the storage, so that the counts can travel with the ids' embeddings:

    counts      float32 [ids, 2 * half-lives]   impressions, then clicks, for each half-life
    counted_ms  int64 [ids]                     the time that those counts are decayed to
    rows        int64 [sum of lengths]          each id's row, or -1
    lengths     uint16 [samples, subjects]      how many ids a sample has for each subject
"""

import numpy as np
from numba import njit

HALF_LIVES_MS = {"1h": 3_600_000.0, "1w": 604_800_000.0}
WIDTH = 2 * len(HALF_LIVES_MS)

_HALF_LIVES = tuple(HALF_LIVES_MS.values())
_PRIOR_IMPRESSIONS = 5.0


def bucket_names(subject: str) -> list[str]:
    return [f"{kind}_{name}({subject})" for name in HALF_LIVES_MS for kind in ("count", "rate")]


def observe(counts: np.ndarray, counted_ms: np.ndarray, rows: np.ndarray, clicked: np.ndarray, now_ms: int) -> None:
    """Count one impression for each of `rows`, and a click where `clicked`."""
    # Each row gets one addition: a float32 stops growing by single ones at 16 million.
    _observe(counts, counted_ms, np.sort((rows.astype(np.int64) * 2 + clicked)[rows >= 0]), now_ms)


@njit(cache=True, nogil=True)
def _observe(counts: np.ndarray, counted_ms: np.ndarray, sorted_codes: np.ndarray, now_ms: int) -> None:
    impressions = clicks = 0
    for i, code in enumerate(sorted_codes):
        row = code >> 1
        impressions += 1
        clicks += code & 1
        if i + 1 < len(sorted_codes) and sorted_codes[i + 1] >> 1 == row:
            continue
        for h, half_life in enumerate(_HALF_LIVES):
            decay = _decay(now_ms - counted_ms[row], half_life)
            counts[row, 2 * h] = counts[row, 2 * h] * decay + impressions
            counts[row, 2 * h + 1] = counts[row, 2 * h + 1] * decay + clicks
        counted_ms[row] = now_ms
        impressions = clicks = 0


@njit(cache=True, nogil=True, error_model="numpy")
def buckets(
    counts: np.ndarray, counted_ms: np.ndarray, rows: np.ndarray, lengths: np.ndarray, overall_row: int
) -> np.ndarray:
    """int64 [samples, subjects * WIDTH], in the order of `bucket_names`, as of the last labels counted.

    `overall_row` counts every impression. A subject with several ids gets their mean counts.
    """
    samples, subjects = lengths.shape
    result = np.zeros((samples, subjects * WIDTH), np.int64)
    now_ms = counted_ms[overall_row]
    for h, half_life in enumerate(_HALF_LIVES):
        overall = (counts[overall_row, 2 * h + 1] + 0.5) / (counts[overall_row, 2 * h] + 1.0)
        cell = 0
        for i in range(samples):
            for subject in range(subjects):
                impressions = clicks = 0.0
                for _ in range(lengths[i, subject]):
                    row = rows[cell]
                    cell += 1
                    if row >= 0:
                        share = _decay(now_ms - counted_ms[row], half_life) / lengths[i, subject]
                        impressions += counts[row, 2 * h] * share
                        clicks += counts[row, 2 * h + 1] * share
                if impressions > 0:
                    rate = (clicks + _PRIOR_IMPRESSIONS * overall) / (impressions + _PRIOR_IMPRESSIONS)
                    result[i, subject * WIDTH + 2 * h] = round(np.log2(1 + impressions))
                    result[i, subject * WIDTH + 2 * h + 1] = round(8 * np.log(rate / overall))
    return result


@njit(cache=True, nogil=True)
def _decay(elapsed_ms: int, half_life_ms: float) -> float:
    return np.exp2(-max(elapsed_ms, 0) / half_life_ms)

import numpy as np
import pytest

from featurestore import rates

HOUR_MS = 3_600_000


@pytest.mark.parametrize("seed", range(3))
def test_buckets_follow_the_decayed_sums_over_all_labels(seed):
    rng, overall = np.random.default_rng(seed), 8
    counts, counted_ms, seen = np.zeros((9, rates.WIDTH), np.float32), np.zeros(9, np.int64), []
    for now_ms in np.cumsum(rng.integers(1, HOUR_MS, 12)):
        rows = rng.integers(-1, 7, rng.integers(1, 30))
        clicked = rng.random(len(rows)) < rows / 8
        rows, clicked = np.append(rows, [overall] * len(rows)), np.tile(clicked, 2)
        rates.observe(counts, counted_ms, rows, clicked, now_ms)
        seen += [(row, click, now_ms) for row, click in zip(rows, clicked, strict=True)]

    def expected(row, half_life):
        def sums(wanted):
            weights = [(0.5 ** ((now_ms - then) / half_life), click) for r, click, then in seen if r == wanted]
            return sum(w for w, _ in weights), sum(w * click for w, click in weights)

        (shown, clicks), (all_shown, all_clicks) = sums(row), sums(overall)
        usual = (all_clicks + 0.5) / (all_shown + 1)
        return [round(np.log2(1 + shown)), round(8 * np.log((clicks + 5 * usual) / (shown + 5) / usual))]

    found = rates.buckets(counts, counted_ms, np.arange(8), np.ones((8, 1), np.uint16), overall)
    assert found.tolist() == [expected(row, HOUR_MS) + expected(row, 168 * HOUR_MS) for row in range(8)]

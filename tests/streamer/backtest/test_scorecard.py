import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from models.hashing import mix_all
from streamer.backtest.delays import match
from streamer.backtest.grouped_auc import grouped_auc
from streamer.backtest.key_sample import KeySample
from streamer.backtest.scorecard import Scorecard, block_edges
from streamer.metrics import sigmoid


def world(seed, rows=4000):
    rng = np.random.default_rng(seed)
    truth = rng.normal(-1, 1, rows)
    users, items = mix_all(1, rng.integers(0, 300, rows)), mix_all(2, np.arange(rows) // 20 + rng.integers(0, 9, rows))
    return rng, truth, (np.arange(rows) * 1000, users, items, rng.random(rows) < sigmoid(truth))


def scored(rows, *logits, pieces=3):
    card = Scorecard("abc"[: len(logits)], *block_edges(rows[0], None), window_ms=50_000, tick_ms=10**9)
    for part in np.array_split(np.arange(len(rows[0])), pieces):
        card.add(*(column[part] for column in rows), np.array(logits, np.float32)[:, part])
    return card


@pytest.mark.parametrize("seed", range(2))
def test_figures_agree_with_plain_arithmetic(seed):
    _, logits, rows = world(seed)
    time_ms, users, items, labels = rows
    summary, judged = scored(rows, logits).run_summary("a"), time_ms >= 800_000
    assert summary["rows"] == 3200
    assert summary["auc"] == pytest.approx(roc_auc_score(labels[judged], logits[judged]), abs=1e-4)
    assert summary["logloss"] == pytest.approx(log_loss(labels[judged], sigmoid(logits[judged])))
    for name, ids in (("users", users), ("items", items)):
        new = np.array([ms - time_ms[ids == own][0] <= 50_000 for ms, own in zip(time_ms, ids, strict=True)])
        for segment, mask in (("new", new & judged), ("known", ~new & judged)):
            found = summary["segments"][f"{segment}_{name}"]
            assert found["rows"] == mask.sum()
            assert found["auc"] == pytest.approx(roc_auc_score(labels[mask], logits[mask]), abs=2e-3)
    assert np.mean(summary["reliability"]["real"]) == pytest.approx(labels[judged].mean(), abs=0.002)


@pytest.mark.parametrize("seed", range(3))
def test_grouped_auc_with_ties(seed):
    rng = np.random.default_rng(seed)
    keys, logits, labels = mix_all(0, rng.integers(0, 40, 300)), rng.integers(-2, 3, 300) / 2, rng.random(300) < 0.3
    groups = [rows for key in set(keys) if len(set(labels[rows := keys == key])) == 2]
    expected = np.average([roc_auc_score(labels[g], logits[g]) for g in groups], weights=[g.sum() for g in groups])
    assert grouped_auc(keys, logits, labels) == pytest.approx(expected)


def test_intervals_cover_a_true_tie_although_errors_come_in_runs_and_show_a_real_gap():
    covered = shown = 0
    for seed in range(20):
        rng, truth, rows = world(seed)
        first, second = (truth + rng.normal(0, 0.6, 80).repeat(50) for _ in range(2))
        card = scored(rows, first, second, truth)
        low, high = card.difference("a", "b")["ne"]["interval"]
        covered += low < 0 < high
        shown += card.difference("c", "a")["auc"]["interval"][0] > 0
    assert covered >= 17
    assert shown == 20


def test_a_row_that_one_run_lacks_counts_for_none():
    _, logits, rows = world(0)
    card = scored(rows, logits, np.where(np.arange(4000) % 4, logits, np.nan))
    assert card.run_summary("a")["rows"] == 2400
    assert card.difference("a", "b")["auc"] == {"difference": 0, "interval": [0, 0]}


def test_a_key_sample_is_bounded_and_keeps_all_rows_of_its_keys():
    keys, sample = mix_all(0, np.random.default_rng(0).integers(0, 500, 10_000)), KeySample(1000)
    for part in np.split(np.arange(10_000), 20):
        sample.add(keys[part], part)
    kept, rows = sample.columns()
    assert 300 < len(rows) <= 1000
    assert rows.tolist() == np.flatnonzero(np.isin(keys, kept)).tolist()


def test_a_click_is_matched_with_the_last_impression_before_it_or_else_the_next():
    shown_keys, shown_ms = np.array([7, 7, 7, 8]), np.array([300, 100, 200, 100])
    found = match(shown_keys, shown_ms, np.array([7, 7, 7, 8, 9]), np.array([250, 195, 5, 9999, 100]), lateness_ms=5)
    assert found.tolist() == [2, 2, 1, 3, -1]

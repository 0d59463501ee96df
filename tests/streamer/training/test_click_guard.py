import numpy as np
import pytest

from streamer.alarms import Alarms
from streamer.training.click_guard import ClickGuard
from tests.support.project import MINUTE, events, shop_logs


def trusted_minutes(rates, per_minute=1000):
    """A tick for each rate. The guard is saved and restored after each."""
    rng, alarms, trusted = np.random.default_rng(0), Alarms(), []
    guard = ClickGuard(alarms)
    guard.see_clicks(events([1], [0]), matches=1)
    for minute, rate in enumerate(rates):
        labels = rng.random(per_minute) < rate
        trusted.append(guard.trusted(np.full(per_minute, minute * MINUTE), labels, minute * MINUTE).all())
        state, guard = guard.state(), ClickGuard(alarms)
        guard.restore(state)
    return np.array(trusted), alarms


@pytest.mark.parametrize(("rate", "per_minute"), [(0.005, 200), (0.05, 1000), (0.45, 5)])
def test_healthy_traffic_is_trusted_through_its_daily_swing(rate, per_minute):
    trusted, alarms = trusted_minutes(rate * (1 + 0.2 * np.sin(np.arange(1500) / 230)), per_minute)
    assert trusted.mean() > 0.995
    assert not alarms.active


def test_an_outage_is_unlabelled_until_clicks_are_back():
    trusted, alarms = trusted_minutes([0.05] * 10 + [0] * 15 + [0.05] * 5)
    assert trusted.tolist() == [True] * 10 + [False] * 15 + [True] * 5
    assert (alarms.raised, alarms.active) == ({"clicks_lost"}, {})


def test_no_clicks_never_becomes_the_new_level_but_few_clicks_does():
    assert not trusted_minutes([0.05] * 10 + [0] * 1000)[0][10:].any()
    trusted, _ = trusted_minutes([0.1] * 10 + [0.005] * 300)
    assert not trusted[10:190].any()
    assert trusted[190:].all()


def test_an_outage_that_ends_just_before_its_tick_does_is_still_seen():
    guard = ClickGuard(Alarms())
    guard.see_clicks(events([1], [0]), matches=1)
    healthy, closed_ms = np.arange(10_000) % 10 == 0, np.zeros(10_000)
    assert guard.trusted(closed_ms, healthy, 0).all()
    assert not guard.trusted(closed_ms, healthy & (np.arange(10_000) > 9000), MINUTE).any()


def test_windows_that_close_before_the_first_click_are_unlabelled():
    guard = ClickGuard(Alarms())
    assert guard.trusted(np.array([1]), np.array([False]), 2).tolist() == [False]
    guard.see_clicks(events([1], [10]), matches=1)
    assert guard.trusted(np.array([9, 10]), np.array([False, True]), 20).tolist() == [False, True]


def test_clicks_that_never_match_teach_nothing(project):
    impressions, clicks = shop_logs(minutes=5)
    clicks = clicks.set_column(0, "impression_id", [[f"other-{n}" for n in range(len(clicks))]])
    summary = project.backtest(impressions, clicks)
    assert (summary["counts"]["unlabelled"], summary["alarms"]) == (len(impressions), ["clicks_lost"])

import numpy as np
import pytest

from streamer.alarms import Alarms
from streamer.intake import timeline as timeline_module
from streamer.intake.clocks import TopicClocks
from streamer.intake.timeline import Timeline
from tests.support.project import MINUTE, T0, config_of, events

BOTH = [0, 1]


def send(clocks, partition, start_s, now, step_ms=10):
    return clocks.observe(np.full(9, partition), T0 + start_s * 1000 + np.arange(9) * step_ms, now)


def seconds(clocks):
    return (clocks.clock_ms - T0) // 1000


def tick(clocks, now, ended=BOTH):
    return clocks.excuse(ended, now, wait_s=30, busy_wait_s=600)


@pytest.fixture
def clocks():
    clocks = TopicClocks(lateness_ms=10_000, idle_ms=30_000)
    clocks.grow(2)
    return clocks


def test_four_stray_times_in_nine_do_not_move_a_clock(clocks):
    times = T0 + np.array([0, 1, 2, 3, 4, 3000, 3000, 3000, 3000]) * 1000
    clocks.observe(np.zeros(9, np.int64), times, now=1)
    assert clocks.clocks[0] == T0 + 4000


def test_an_old_event_takes_effect_at_its_partitions_clock_less_lateness(clocks):
    send(clocks, 0, start_s=100, now=1, step_ms=0)
    assert clocks.observe(np.array([0, 0, 1]), T0 + np.array([95_000, 0, 0]), 2).tolist() == [
        T0 + 95_000,
        T0 + 90_000,
        T0,
    ]


def test_a_partition_that_was_never_busy_is_excused_after_idle(clocks):
    send(clocks, 0, start_s=100, now=1)
    tick(clocks, now=1), tick(clocks, now=30)
    assert seconds(clocks) < 0
    tick(clocks, now=31)
    assert seconds(clocks) == 100


def test_a_partition_with_a_backlog_is_never_excused(clocks):
    send(clocks, 0, start_s=5000, now=1), send(clocks, 1, start_s=0, now=1)
    tick(clocks, 1, ended=[0]), tick(clocks, 10_000, ended=[0])
    assert seconds(clocks) == 0


def test_a_busy_partition_that_goes_silent_holds_time_for_ten_minutes_with_an_alarm(clocks):
    send(clocks, 1, start_s=0, now=1)
    overdue = {}
    for now in range(10, 620, 10):
        send(clocks, 0, start_s=now, now=now)
        overdue[now] = tick(clocks, now), seconds(clocks)
    assert [overdue[now] for now in (30, 40, 600, 610)] == [([], 0), ([1], 0), ([1], 0), ([], 610)]


@pytest.mark.parametrize(("step_ms", "wait_s"), [(10, 600), (20_000, 30)])
def test_after_a_stall_the_other_partitions_get_their_whole_wait_again(clocks, step_ms, wait_s):
    send(clocks, 1, 0, now=1, step_ms=step_ms), send(clocks, 0, 1, now=1, step_ms=step_ms)
    stalled_at = seconds(clocks)
    for now in range(1, 900):
        assert tick(clocks, now) == []
    for now in range(900, 900 + wait_s):
        send(clocks, 0, now, now, step_ms)
        tick(clocks, now)
        assert seconds(clocks) == stalled_at
    send(clocks, 0, 2000, 900 + wait_s, step_ms)
    tick(clocks, 900 + wait_s)
    assert seconds(clocks) > 900


def started_timeline(alarms):
    timeline = Timeline(config_of(), alarms)
    for clocks in timeline.clocks.values():
        clocks.grow(1)
    return timeline


def add(timeline, stream, start_ms, end_ms):
    times = np.arange(start_ms, end_ms, 1000)
    timeline.clocks[stream].observe(np.zeros(len(times), np.int64), times, now=1)
    timeline.push(stream, events(times, times))


def test_a_stalled_click_feed_stops_time_pauses_impressions_and_raises_an_alarm(monkeypatch):
    monkeypatch.setattr(timeline_module, "READ_AHEAD_EVENTS", 500)
    timeline = started_timeline(alarms := Alarms())
    add(timeline, "clicks", T0, T0 + 150_000)
    add(timeline, "impressions", T0, T0 + 15 * MINUTE)

    for now in (1, 100_000):
        timeline.excuse({"impressions": [], "clicks": [0]}, now, wait_s=30)
        timeline.take_due()
        timeline.watch_for_standstill(now)

    assert timeline.until_ms == T0 + 2 * MINUTE
    assert timeline.too_far_ahead() == {"impressions": [0], "clicks": []}
    assert "partition 0 of clicks" in alarms.active["time_stands_still"]

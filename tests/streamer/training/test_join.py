from collections import Counter

import numpy as np
import pytest

from streamer.alarms import Alarms
from streamer.events import END_OF_TIME, Cursor, Events
from streamer.intake.timeline import Timeline
from streamer.training.join import Join
from tests.support.project import config_of, events

WINDOW, LATENESS, TICK = 1000, 100, 700


def join_all(impressions, clicks):
    counts = Counter()
    join = Join(WINDOW, LATENESS, counts)
    joined = join.advance(impressions.in_order(), clicks.in_order(), END_OF_TIME)
    return joined.clicks.tolist(), +counts


def test_the_window_includes_both_of_its_edges():
    shown = events([1, 2, 3, 4], [500] * 4)
    assert join_all(shown, events([1, 2, 3, 4], [399, 400, 1500, 1501])) == (
        [0, 1, 1, 0],
        {"orphan_clicks": 2},
    )


def test_a_key_is_taken_while_its_window_is_open_and_free_after():
    shown = events([1, 1, 1], [0, 1000, 1001])
    assert join_all(shown, events([1, 1, 1], [1000, 1001, 1002])) == ([1, 2], {"duplicate_impressions": 1})


def test_a_clicked_impression_is_not_released_early():
    join = Join(WINDOW, LATENESS, Counter())
    assert len(join.advance(events([1], [0]), events([1], [5]), until_ms=1000).released) == 0
    assert join.advance(Events.empty(), Events.empty(), until_ms=1001).clicks.tolist() == [1]


def obvious_join(partitions):
    """One event at a time, by the rules as they are written. An event is (key, time, content)."""
    timeline = []
    for (stream, _), log in partitions.items():
        clock = -np.inf
        for i, (key, time, content) in enumerate(log):
            last_nine = [-np.inf] * 9 + [t for _, t, _ in log[: i + 1]]
            clock = max(clock, sorted(last_nine[-9:])[4])
            timeline.append((max(time, clock - LATENESS), stream == "clicks", time, key, content))
    counts, opened, waiting = Counter(), [], []

    def try_click(impression, click_time):
        fits = impression["time"] - LATENESS <= click_time <= impression["time"] + WINDOW
        impression["clicks"] += fits
        return fits

    for now, is_click, time, key, content in sorted(timeline):
        current = [i for i in opened if i["key"] == key and now <= i["time"] + WINDOW]
        if is_click:
            if not (current and try_click(current[0], time)):
                waiting.append((key, time))
        elif now > time + WINDOW:
            counts["late_impressions"] += 1
        elif current:
            counts["duplicate_impressions"] += 1
        else:
            opened.append({"key": key, "time": time, "content": content, "clicks": 0})
            waiting = [(k, t) for k, t in waiting if not (k == key and try_click(opened[-1], t))]
    counts["orphan_clicks"] = len(waiting)
    return sorted((i["time"], i["key"], i["content"], i["clicks"]) for i in opened), +counts


def random_partitions(rng):
    """Few keys, ties in time, small and large disorder, and strays in both directions."""
    keys = int(rng.choice([5, 40, 400]))
    partitions = {}
    for stream in ("impressions", "clicks"):
        for number in range(rng.integers(1, 4)):
            count = int(rng.integers(0, 250))
            noise = rng.choice([0, -50, -400, -1500, 3000], count, p=[0.7, 0.15, 0.07, 0.04, 0.04])
            times = np.sort(rng.integers(200, 1200, count)) * 10 + noise
            columns = rng.integers(1, keys, count), times, rng.integers(1, 4, count)
            partitions[stream, number] = list(zip(*(column.tolist() for column in columns), strict=True))
    return partitions


def streamed_join(partitions, rng):
    """Read in random cuts and turns, with the state saved and restored now and then."""
    config = config_of(join={"window": "1s", "lateness": "100ms"}, publish={"every": "700ms"})
    counts, released, first_clicks = Counter(), [], []

    def fresh():
        timeline = Timeline(config, Alarms())
        for stream, clocks in timeline.clocks.items():
            clocks.grow(sum(name == stream for name, _ in partitions))
        return timeline, Join(WINDOW, LATENESS, counts, report_clicked=True)

    def rows(found, *more):
        return zip(found.time_ms.tolist(), found.key.tolist(), found.samples.keys.tolist(), *more, strict=True)

    def run_ticks(finished):
        shown, clicked = map(Cursor, timeline.take_due(finished))
        while (next_ms := min(shown.next_due_ms, clicked.next_due_ms, join.next_close_ms)) < timeline.until_ms:
            end_ms = (next_ms // TICK + 1) * TICK
            joined = join.advance(shown.pop_before(end_ms), clicked.pop_before(end_ms), end_ms)
            assert (joined.released.time_ms + WINDOW >= end_ms - TICK).all()
            released.extend(rows(joined.released, joined.clicks.tolist()))
            first_clicks.extend(rows(joined.clicked))

    timeline, join = fresh()
    unread = {name: list(log) for name, log in partitions.items() if log}
    while unread:
        stream, number = name = list(unread)[rng.integers(len(unread))]
        size = int(rng.choice([1, 3, 20, 300]))
        (key, time_ms, content), unread[name] = zip(*unread[name][:size], strict=True), unread[name][size:]
        unread = {name: log for name, log in unread.items() if log}
        block = events(key, time_ms, content if stream == "impressions" else None)
        due_ms = timeline.clocks[stream].observe(np.full(len(key), number), block.time_ms, now=1)
        timeline.push(stream, block.but(due_ms=due_ms))
        run_ticks(())
        if rng.random() < 0.2:
            saved = timeline.state(), join.state()
            timeline, join = fresh()
            timeline.restore(saved[0], keep_timers=False)
            join.restore(saved[1])
    run_ticks(("impressions", "clicks"))
    join.close()
    assert sorted(first_clicks) == [row[:3] for row in released if row[3]]
    return released, +counts


@pytest.mark.parametrize("seed", range(60))
def test_any_cutting_and_interleaving_gives_the_obvious_join(seed):
    rng = np.random.default_rng(seed)
    partitions = random_partitions(rng)
    expected = obvious_join(partitions)
    for _ in range(2):
        assert streamed_join(partitions, rng) == expected

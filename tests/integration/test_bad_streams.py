import time

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from streamer.intake import timeline
from streamer.intake.intake import Mode
from streamer.intake.topics import read_topics
from streamer.kafka import fetchers
from tests.support.deployment import PARTITIONS, minutes, partition_of
from tests.support.project import MINUTE, T0, counts_of, outcome, shop_logs


def in_partition(log, number):
    return [event for event in log.to_pylist() if partition_of(event) == number]


def test_the_click_feed_stalls_and_catches_up_one_partition_at_a_time(deployment):
    logs = shop_logs(minutes=20, per_minute=600, click_rate=0.4)
    deployment.change(join={"idle": "15s"})
    deployment.send(logs[0], minutes(logs, 0, 5)[1])
    daemon = deployment.start()
    daemon.wait_for_minute(4)
    for number in range(PARTITIONS):
        time.sleep(16 if number == 0 else 1)
        assert deployment.published_minute() == 4
        deployment.send(clicks=in_partition(minutes(logs, 5)[1], number))
    daemon.wait_for_minute(19)
    daemon.stop()
    assert outcome(deployment.drain()) == outcome(deployment.backtest(*logs))


def test_a_silent_partition_is_excused_and_its_late_return_is_counted(deployment, logs):
    deployment.change(join={"idle": "1s"})
    deployment.send(*logs, partition=lambda event: partition_of(event) % 3)
    daemon = deployment.start()
    daemon.wait_for_minute(19)
    stragglers = [{**event, "impression_id": f"old-{n}"} for n, event in enumerate(logs[0][:20].to_pylist())]
    deployment.send(stragglers, stragglers[:5], partition=lambda _: 3)
    daemon.stop()
    counts = counts_of(deployment.drain())
    assert (counts["trained"], counts["late_impressions"], counts["orphan_clicks"]) == (len(logs[0]), 20, 5)


def test_a_partition_that_is_far_behind_loses_nothing(deployment, logs, unbroken):
    impressions, clicks = minutes(logs, 5)
    deployment.send(*minutes(logs, 0, 5))
    for number in (1, 2, 3):
        deployment.send(in_partition(impressions, number), clicks if number == 1 else ())
    assert deployment.once()["counts"]["trained"] <= 4 * 300
    deployment.send(in_partition(impressions, 0))
    assert outcome(deployment.drain()) == unbroken


def test_the_backlog_behind_a_stalled_feed_stays_in_kafka(deployment, logs, monkeypatch):
    monkeypatch.setattr(timeline, "READ_AHEAD_EVENTS", 500)
    deployment.change(kafka={"max_poll_records": 200})
    deployment.send(logs[0], minutes(logs, 0, 3)[1])
    *_, last = read_topics(deployment.config, Mode.ONCE, False, None, lambda: False)
    assert last.until_ms == T0 + 2 * MINUTE
    assert last.counts["impressions"] < 2500


@pytest.mark.parametrize("error_minutes", [-50, 50])
def test_one_producers_clock_is_wrong(deployment, logs, error_minutes):
    wrong = [
        {**e, "impression_id": f"wrong-{n}", "ts": e["ts"] + error_minutes * MINUTE}
        for n, e in enumerate(logs[0].to_pylist())
    ]
    mixed = [e for n, right in enumerate(logs[0].to_pylist()) for e in ([right, wrong[n]] if n % 20 == 19 else [right])]
    deployment.send(mixed, logs[1])
    counts = counts_of(deployment.drain())
    assert counts["positives"] == len(logs[1])
    assert counts["trained"] >= len(logs[0])
    assert counts["late_impressions"] + counts["unlabelled"] > 150  # of the 300 with wrong times


def test_events_are_sent_twice(deployment, logs, unbroken):
    deployment.send(*(pa.concat_tables([log, log]).sort_by("ts") for log in logs))
    deployment.send(*minutes(logs, 0, 3))  # and some once more, long after
    summary = deployment.drain()
    assert summary["model_digest"] == unbroken[1]
    assert (counts_of(summary)["duplicate_impressions"], counts_of(summary)["late_impressions"]) == (
        len(logs[0]),
        len(minutes(logs, 0, 3)[0]),
    )


def test_clicks_are_lost_and_then_come_with_another_key(deployment, logs):
    before, _, renamed, after = (minutes(logs, *span)[1] for span in ((0, 6), (6, 10), (10, 15), (15,)))
    renamed = renamed.set_column(0, "impression_id", pc.binary_join_element_wise("v2", renamed["impression_id"], "/"))
    deployment.send(logs[0], clicks := pa.concat_tables([before, renamed, after]))
    summary = deployment.drain()
    assert counts_of(summary)["unlabelled"] == pytest.approx(9 * 300, rel=0.15)
    assert summary == deployment.backtest(logs[0], clicks)


@pytest.mark.parametrize("reading", [{"client": "librdkafka"}, {"readers": 2}], ids=str)
def test_pausing_and_resuming_loses_nothing(deployment, real_broker, logs, monkeypatch, reading):
    monkeypatch.setattr(timeline, "READ_AHEAD_EVENTS", 100)
    monkeypatch.setattr(fetchers, "_MOST_RECORDS", 800)
    deployment.change(kafka={"max_poll_records": 200, **reading})
    deployment.send(*logs)
    stretches = list(read_topics(deployment.config, Mode.DRAIN, False, None, lambda: False))
    assert len(stretches) > 5
    for stream, log in zip(("impressions", "clicks"), logs, strict=True):
        assert [ms for stretch in stretches for ms in getattr(stretch, stream).due_ms] == log["ts"].to_pylist()

"""A status as Prometheus metrics. docs/operations.md lists them."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import psutil
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from streamer.counts import COUNT_NAMES
from streamer.events import END_OF_TIME, START_OF_TIME
from streamer.status import DaemonStatus, Status

Values = Mapping[Any, float | None] | float | None  # by label, or by a tuple of labels; None is left out


def registry_of(collect: Callable[[], Iterable[Metric]]) -> CollectorRegistry:
    class Live(Collector):
        def collect(self) -> Iterable[Metric]:
            return collect()

    registry = CollectorRegistry()
    registry.register(Live())
    return registry


def process_metrics(alarms: Collection[str], active: Collection[str]) -> Iterator[Metric]:
    yield _metric("alarm", "1 while the alarm is raised", {n: n in active for n in (*alarms, *active)}, "name")
    resident, seconds = 0, 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            resident += process.memory_info().rss
            seconds += sum(process.cpu_times()[:2])
    yield _metric("memory_bytes", "Resident memory, the reading process included", resident)
    yield _metric("cpu_seconds_total", "CPU time, the reading process included", seconds)


def model_metrics(status: Status) -> Iterator[Metric]:
    number, as_of_ms = (status.manifest.version, status.manifest.event_time_ms) if status.manifest else (None, None)
    yield _metric("version", "The version being served, or the last one published", number)
    yield _metric("version_age_seconds", "Now less its event time", _age_s(as_of_ms))
    yield _metric("ids", "Ids that have an embedding", status.ids)
    for name, key, scale, meaning in (
        ("reads", "reads", 1, "Reads of Feast's online store"),
        ("read_seconds", "microseconds", 1e-6, "Time that those reads took"),
        ("entities", "entities", 1, "Entities read, because the cache lacked them"),
        ("absent_entities", "absent", 1, "Entities read for which Feast had no values"),
    ):
        values = {view: usage.get(key, 0) * scale for view, usage in status.feast.items()}
        yield _metric(f"feast_{name}_total", meaning, values, "view")


def daemon_metrics(status: DaemonStatus) -> Iterator[Metric]:
    yield from model_metrics(status)
    reader, counts, served = status.reader, status.summary["counts"], status.summary["served"]
    backlog = {(s, n): rows for s, partitions in reader.backlog.items() for n, rows in enumerate(partitions)}
    ages = {(s, n): _age_s(ms) for s, clocks in reader.clocks_ms.items() for n, ms in enumerate(clocks)}
    by_partition = "stream", "partition"
    yield _metric("lag_events", "Messages that are not read yet", backlog, *by_partition)
    yield _metric("lag_seconds", "Now less the event time that the loop has reached", _age_s(status.until_ms))
    yield _metric("partition_lag_seconds", "Now less the partition's clock", ages, *by_partition)
    holders = {partition: partition == reader.holder for partition in ages}
    yield _metric("partition_holds_time", "1 for the partition that holds time back", holders, *by_partition)
    yield _metric("waiting_events", "Events that are read but not yet due", reader.waiting)
    yield _metric("open_impressions", "Impressions whose window is open", status.open_impressions)
    yield _metric("events_total", "The counts of the summary", {name: counts[name] for name in COUNT_NAMES}, "count")
    yield _metric("live_version_age_seconds", "Now less the event time of the last promotion", _age_s(status.live_ms))
    yield _metric("gate_decisions_total", "Candidates promoted and held", status.summary["versions"], "decision")
    yield _metric("served_quality", "As served, since the state began", served, "measure")
    # Sums, so that a query can take the same figures over any span.
    loss, predicted = (served["logloss"] or 0) * counts["trained"], (served["calibration"] or 0) * counts["positives"]
    yield _metric("served_log_loss_total", "Log loss as served, summed over the trained impressions", loss)
    yield _metric("served_predicted_clicks_total", "Scores as served, summed over the trained impressions", predicted)
    yield _metric("drift_age_seconds", "Now less the event time of the last drift", _age_s(status.drift_ms))
    snapshot_age_s = status.snapshot_at and time.time() - status.snapshot_at
    yield _metric("snapshot_age_seconds", "Time since this run last wrote a snapshot", snapshot_age_s)


def _age_s(time_ms: int | None) -> float | None:
    return time.time() - time_ms / 1000 if time_ms and START_OF_TIME // 2 < time_ms < END_OF_TIME // 2 else None


def _metric(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"freshrank_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            family.add_metric([str(part) for part in (key if isinstance(key, tuple) else [key])], value)
    return family

"""Fills the report's template from a replay's summary and findings."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ops.report import charts
from ops.report.charts import Chart, Point, delay_axis, number_axis, time_axis
from streamer.backtest.verdict import with_interval
from streamer.counts import COUNT_NAMES
from streamer.units import format_duration, format_time, roughly

Json = dict[str, Any]
_COLOURS = 8


def render(summary: Json, findings: Json) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "figure": lambda value, digits=4: "-" if value is None else f"{value:.{digits}f}",
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "time": format_time,
        "duration": format_duration,
        "roughly": roughly,
        "with_interval": with_interval,
    }
    main = findings["main"]
    names = [main, *(name for name in findings["runs"] if name != main)]
    styles = {name: f"c{n % _COLOURS} d{n // _COLOURS % 3}" for n, name in enumerate(names)}
    split = COUNT_NAMES.index("clicks")
    return environment.get_template("page.html").render(
        summary=summary,
        **findings,
        styles=styles,
        plot=charts,
        fates={names[0]: names[1:] for names in (COUNT_NAMES[:split], COUNT_NAMES[split:])},
        over_time=_over_time(findings, styles),
        calibration=_calibration(findings, styles),
        delay_chart=_delays(findings["delays"]),
        version_chart=_versions(findings),
    )


def _through_time(
    title: str, findings: Json, series: Iterable[tuple[str, str, Sequence[float | None]]]
) -> Chart | None:
    times = findings["blocks"]["mean_ms"]
    lines: list[tuple[str, str, Sequence[Point]]] = [
        (name, style, [(x, y) for x, y in zip(times, values, strict=True) if x is not None and y is not None])
        for name, style, values in series
    ]
    points = [point for *_, line in lines for point in line]
    if not points:
        return None
    # A cold start's figures would flatten all that follows, so they may run off the axis.
    shown = [y for x, y in points if x >= findings["warmed_up_ms"]] or [y for _, y in points]
    x_axis = time_axis(min(points)[0], max(points)[0])
    return Chart(title, x_axis, number_axis(shown), lines[::-1], shaded_until=findings["warmed_up_ms"])


def _over_time(findings: Json, styles: dict[str, str]) -> list[Chart | None]:
    def of(name: str, figure: str) -> list[float | None]:
        return findings["runs"][name]["over_time"][figure]

    def lead(name: str, figure: str) -> list[float | None]:
        pairs = zip(of(name, figure), of(findings["main"], figure), strict=True)
        return [None if own is None or main is None else own - main for own, main in pairs]

    titles = {"auc": "AUC (higher is better)", "ne": "NE (lower is better)"}
    views = [(of, "{}"), (lead, "{}, less the main run's")][: len(styles)]
    return [
        _through_time(spelling.format(title), findings, ((n, style, values(n, figure)) for n, style in styles.items()))
        for values, spelling in views
        for figure, title in titles.items()
    ]


def _calibration(findings: Json, styles: dict[str, str]) -> list[Chart | None]:
    runs = findings["runs"]
    lines: list[tuple[str, str, Sequence[Point]]] = [
        (name, style, list(zip(*runs[name]["reliability"].values(), strict=True))) for name, style in styles.items()
    ]
    axis = number_axis((value for *_, line in lines for point in line for value in point), percent=True)
    ideal = "ideal", "guide", [(axis.low, axis.low), (axis.high, axis.high)]
    ratios = ((name, style, runs[name]["over_time"]["calibration"]) for name, style in styles.items())
    return [
        Chart("Real click rate by predicted one, in tenths", axis, axis, [ideal, *lines[::-1]])
        if lines[0][2]
        else None,
        _through_time("Predicted over real clicks", findings, ratios),
    ]


def _delays(delays: Json) -> Chart | None:
    if not (percentiles := delays["percentiles_ms"]):
        return None
    x_axis, y_axis = delay_axis(max(percentiles[-1], delays["window_ms"])), number_axis([0, 1], percent=True)
    line = "clicks", "c0", [(ms, n / 100) for n, ms in enumerate(percentiles)]
    return Chart("Share of clicks that came within a delay", x_axis, y_axis, [line], [("window", delays["window_ms"])])


def _versions(findings: Json) -> Chart | None:
    series = [
        (name, style, list(accumulate(findings["blocks"][name])))
        for name, style in (("promoted", "c0"), ("held", "c1"))
    ]
    chart = _through_time("Versions so far", findings, series)
    if chart:
        chart.y = number_axis([0, 5, *(values[-1] for *_, values in series)])
        chart.marks = [("drift", ms) for ms in findings["drift_ms"]]
    return chart

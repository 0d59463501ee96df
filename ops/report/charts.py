"""The geometry of the report's charts. The page's template draws them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from streamer.units import format_duration

LEFT, RIGHT, TOP, BOTTOM = 52, 468, 12, 216  # of the plot, in a picture of 480 by 240
_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_TIME_STEPS = [1000, 10_000, *(n * _MINUTE for n in (1, 5, 15, 30)), *(n * _HOUR for n in (1, 3, 6, 12)), _DAY]
_DELAY_TICKS = [100, 1000, 10_000, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 91 * _DAY]

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    scale: Callable[[float], float] = float

    def share(self, value: float) -> float:
        low, high, at = map(self.scale, (self.low, self.high, min(max(value, self.low), self.high)))
        return (at - low) / (high - low) if high > low else 0.5


def _round_step(at_least: float) -> float:
    power = 10 ** math.floor(math.log10(at_least))
    return next(n * power for n in (1, 2, 5, 10) if n * power >= at_least)


def number_axis(values: Iterable[float], percent: bool = False) -> Axis:
    low, *_, high = sorted([*values] * 2) or [0, 1]
    step = _round_step(max(high - low, 1e-4) / 5)
    first, last = math.floor(low / step), max(math.ceil(high / step), math.floor(low / step) + 1)
    digits = max(-math.floor(math.log10(step)) - 2 * percent, 0)
    spelling = f"{{:,.{digits}{'%' if percent else 'f'}}}"
    return Axis(first * step, last * step, [(n * step, spelling.format(n * step)) for n in range(first, last + 1)])


def time_axis(low_ms: float, high_ms: float) -> Axis:
    least = (high_ms - low_ms) / 6
    step = next((step for step in _TIME_STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
    spelling = "%b %Y" if step > 60 * _DAY else "%d %b" if step >= _DAY else "%H:%M" if step >= _MINUTE else "%H:%M:%S"
    ticks = range(math.ceil(low_ms / step) * step, int(high_ms) + 1, step)
    return Axis(low_ms, high_ms, [(ms, datetime.fromtimestamp(ms / 1000, UTC).strftime(spelling)) for ms in ticks])


def delay_axis(longest_ms: float) -> Axis:
    high = next((ms for ms in _DELAY_TICKS[1:] if ms > longest_ms), longest_ms)
    return Axis(_DELAY_TICKS[0], high, [(ms, format_duration(ms)) for ms in _DELAY_TICKS if ms <= high], math.log)


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[tuple[str, str, Sequence[Point]]] = field(default_factory=list)  # name, style class, points
    marks: list[tuple[str, float]] = field(default_factory=list)  # a label, and where it is on the x axis
    shaded_until: float | None = None

    def left(self, value: float) -> float:
        return round(LEFT + self.x.share(value) * (RIGHT - LEFT), 1)

    def top(self, value: float) -> float:
        return round(BOTTOM - self.y.share(value) * (BOTTOM - TOP), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.left(x)},{self.top(y)}" for x, y in points)

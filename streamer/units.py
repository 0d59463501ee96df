"""Durations and times, as users write and read them."""

import re
import time
from datetime import UTC, datetime

_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"(\d+(?:\.\d+)?) *(ms|s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?) *"
_LONGEST_MS = 100 * 365 * _MS["d"]


def parse_duration_ms(value: object) -> int:
    text = str(value).strip().lower()
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{value!r} is not a duration; write a number with its unit, such as 30s, 20m or 1h")
    total = sum(float(n) * _MS[unit if unit == "ms" else unit[0]] for n, unit in re.findall(_PART, text))
    if total > _LONGEST_MS:
        raise ValueError(f"{value!r} is over a hundred years")
    return round(total)


def format_duration(ms: int) -> str:
    return next(f"{ms // size}{unit}" for unit, size in _MS.items() if ms % size == 0) if ms else "0"


def format_time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time_ms(text: str) -> int:
    """ISO 8601. No zone means UTC."""
    moment = datetime.fromisoformat(text.strip())
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)


def roughly(ms: float) -> str:
    unit, size = next(((unit, size) for unit, size in _MS.items() if abs(ms) >= 2 * size and unit != "w"), ("ms", 1))
    return f"{ms / size:.0f}{unit}"


def now_ms() -> int:
    return time.time_ns() // 1_000_000

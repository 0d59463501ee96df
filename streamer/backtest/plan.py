"""Which runs a replay makes, and which of them can share one reading of the logs."""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from streamer.backtest.span import ALL_TIME, Span
from streamer.config.settings import Config
from streamer.errors import UserError, suggestion

MAX_RUNS = 64
STALE = ("frozen", "daily")
BASELINES = ("logistic", "popularity")
_FIXED = ("kafka", "impressions", "clicks", "join.key", "user", "item")  # they say what the events are


class Run(NamedTuple):
    name: str
    config: Config


@dataclass(frozen=True)
class Plan:
    runs: Sequence[Run]
    rivals: Sequence[str] = ()  # of STALE and BASELINES
    span: Span = ALL_TIME
    warm_up_ms: int | None = None
    save_state: str | None = None

    def __post_init__(self) -> None:
        for name in (name for name in self.rivals if name not in STALE + BASELINES):
            raise UserError(f"--compare does not know {name!r}; {suggestion(name, STALE + BASELINES)}")
        if self.span.from_ms >= self.span.to_ms:
            raise UserError("--from must be before --to, and for topics at least one window ago")
        if self.save_state and len(self.runs) > 1:
            raise UserError("--save-state keeps one run, so it cannot go with --vary")

    @property
    def main(self) -> Run:
        """All runs are judged by this one's labels. A shorter window would miss clicks, and flatter itself."""
        return max(self.runs, key=lambda run: run.config.join.window_ms)

    def passes(self) -> list[list[Run]]:
        """Runs that decode the events alike share a pass. The main run comes last, when the others have scored."""
        groups: dict[str, list[Run]] = {}
        for run in sorted(self.runs, key=lambda run: run is self.main):
            key = repr((run.config.kinds, run.config.feast, run.config.join.lateness_ms))
            groups[key] = [*groups.pop(key, []), run]
        return list(groups.values())

    def reader_config(self, runs: Sequence[Run]) -> Config:
        """The reader hands over whole ticks of every run."""
        config = runs[-1].config
        every_ms = math.lcm(*(run.config.publish.every_ms for run in runs))
        publish = config.publish.model_copy(update={"every_ms": every_ms})
        join = config.join.model_copy(update={"window_ms": self.main.config.join.window_ms})
        return config.model_copy(update={"publish": publish, "join": join})


def grid(load: Callable[[Sequence[str]], Config], varied: Sequence[str]) -> list[Run]:
    """`varied` are KEY=A,B,... and `load` gives the config with some overrides."""
    axes = [_choices(text) for text in varied]
    if math.prod(map(len, axes)) > MAX_RUNS:
        raise UserError(f"--vary asks for {math.prod(map(len, axes))} runs; the limit is {MAX_RUNS}")
    configs = {" ".join(point): load(point) for point in itertools.product(*axes)}
    return [Run(name or config.model.name, config) for name, config in configs.items()]


def _choices(text: str) -> list[str]:
    key, _, values = text.partition("=")
    if any(f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}.") for fixed in _FIXED):
        raise UserError(f"--vary cannot change {key}: all runs must see the same events")
    try:
        choices = yaml.load(f"[{values}]", yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        choices = []
    if not (key and choices):
        raise UserError(f"--vary takes key=value,value, such as model.name=fm,deepfm, not {text!r}")
    return list(dict.fromkeys(f"{key}={_spelt(choice)}" for choice in choices))


def _spelt(choice: object) -> str:
    """On one line, and without quotes where YAML needs none."""
    if isinstance(choice, list):
        return f"[{','.join(map(_spelt, choice))}]"
    if isinstance(choice, dict):
        return "{" + ", ".join(f"{_spelt(key)}: {_spelt(value)}" for key, value in choice.items()) + "}"
    return str(choice) if str(choice).replace(".", "").replace("_", "").isalnum() else json.dumps(choice)

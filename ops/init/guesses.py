"""From samples to settings. A setting that the user gave is never guessed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ops.init import shape
from ops.init.features import Feature, guess_feature
from ops.init.joining import Timed, Trial, guess_key, try_key, window_for
from ops.init.sample import Sample
from streamer.config.types import listed
from streamer.decoding.layout import YES
from streamer.errors import UserError, suggestion

MOST_IMPRESSIONS, MOST_CLICKS = 200_000, 1_000_000
_USER_WORDS = "user|uid|customer|visitor|member|account|viewer|shopper|client|person|cookie|anon(ymous)?"
_TICKS = ("1m", 60_000), ("10m", 600_000), ("1h", 3_600_000)


@dataclass
class Draft:
    settings: dict[str, Any]  # by their names with dots
    notes: dict[str, str] = field(default_factory=dict)
    features: dict[str, Feature] = field(default_factory=dict)

    def guess(self, name: str, value: Any, note: str = "") -> Any:
        if name not in self.settings and value is not None:
            self.settings[name], self.notes[name] = value, note
        return self.settings.get(name)


def draft_config(shown: Sample, clicks: Sample | None, given: dict[str, Any]) -> Draft:
    draft = Draft(dict(given))
    if clicks is None and "impressions.label" not in given:
        shown, clicks = _split(draft, shown)
    slate = shape.guess_slate(shown, clicks)
    if name := draft.guess("impressions.slate", slate and slate[0], "each item that it lists is an impression"):
        item = (
            None
            if shown.share_like(_known(shown, name), r"\{")
            else draft.guess("item", (slate and slate[1]) or "item")
        )
        shown = shape.spread(shown, name, item, MOST_IMPRESSIONS)
    timed = _time(draft, shown, "impressions", needed=clicks is not None)
    if clicks is None:
        if not (label := draft.guess("impressions.label", shape.guess_label(shown), "1 for a click")):
            raise UserError(
                "give --clicks, or name the column that says which were clicked with --label. If the log holds both "
                "kinds of event, add --set impressions.where.FIELD=VALUE and the same for clicks. " + _found(shown)
            )
        labels = shape.is_among(shown, _known(shown, label), YES)
        draft.guess("join.window", "1s", "how long after an impression its label would be known")
    else:
        labels = _join(draft, timed, _time(draft, clicks, "clicks", needed=True))
    _features(draft, shown, labels)
    _tick(draft, timed.time_ms[timed.time_ms >= 0])
    return draft


def _found(sample: Sample) -> str:
    return f"Found: {', '.join(list(sample.columns)[:40])}"


def _known(sample: Sample, name: str) -> str:
    if name not in sample.columns:
        raise UserError(f"the sample has no field {name!r}; {suggestion(name, sample.columns)}")
    return name


def _split(draft: Draft, sample: Sample) -> tuple[Sample, Sample | None]:
    if kinds := shape.guess_kinds_of_event(sample):
        for stream, values in zip(("impressions", "clicks"), kinds[1:], strict=True):
            draft.guess(f"{stream}.where", {kinds[0]: values[0] if len(values) == 1 else values})
    if not (draft.settings.get("impressions.where") and draft.settings.get("clicks.where")):
        return sample, None
    parts = []
    for stream in ("impressions", "clicks"):
        tests = draft.settings[f"{stream}.where"].items()
        rows = np.flatnonzero(np.all([shape.is_among(sample, _known(sample, n), listed(v)) for n, v in tests], axis=0))
        if not len(rows):
            raise UserError(f"{stream}.where matches nothing in the sample")
        parts.append(sample.take(rows[:MOST_IMPRESSIONS] if stream == "impressions" else rows))
    return parts[0], parts[1]


def _time(draft: Draft, sample: Sample, stream: str, needed: bool) -> Timed:
    name, time_format = (draft.settings.get(f"{stream}.{key}") for key in ("time", "time_format"))
    if time_format and not name:
        name = max(sample.columns, key=lambda n: (shape.read_times(sample.texts(n), time_format) > 0).mean())
    elif not time_format:
        name, time_format = shape.guess_time(sample, stream, name and _known(sample, name)) or (None, None)
    if name is None and needed:
        raise UserError(f"no field of the {stream} looks like a time; add --set {stream}.time=FIELD. {_found(sample)}")
    if name is None:
        return Timed(sample, None, np.empty(0, np.int64))
    draft.guess(f"{stream}.time", name)
    draft.guess(f"{stream}.time_format", time_format)
    return Timed(sample, name, shape.read_times(sample.columns[_known(sample, name)], time_format))


def _join(draft: Draft, shown: Timed, clicks: Timed) -> np.ndarray:
    """Returns the labels."""
    trial: Trial | None
    if key := draft.settings.get("join.key"):
        sides = (
            [_known(side.sample, name) for name in listed(draft.settings.get(f"{stream}.key", key))]
            for stream, side in (("impressions", shown), ("clicks", clicks))
        )
        trial = try_key(shown, clicks, list(zip(*sides, strict=False)))
    elif not (trial := guess_key(shown, clicks)):
        raise UserError(
            "no field leads from a click to an impression of the day before it; check that the logs cover the same "
            f"time, or add --set join.key=FIELD. In the impressions: {_found(shown.sample)}. "
            f"In the clicks: {_found(clicks.sample)}"
        )
    own, theirs = map(list, zip(*trial.key, strict=True))
    draft.guess(
        "join.key", own, f"it finds the impression of {len(trial.clicked):,} of {len(clicks.sample):,} sampled clicks"
    )
    draft.guess("clicks.key", theirs if theirs != own else None, "the clicks' names for join.key")
    window, share = window_for(trial.delays_ms) if len(trial.clicked) else ("20m", 0)
    draft.guess("join.window", window, f"{share:.1%} of those came within it")
    return np.isin(np.arange(len(shown.sample)), trial.clicked)


def _features(draft: Draft, shown: Sample, labels: np.ndarray) -> None:
    structure = {draft.settings.get(f"impressions.{key}") for key in ("time", "label")}
    features = {name: guess_feature(shown, name, labels) for name in shown.columns if name not in structure}
    varied = [name for name in features if 1 < shown.distinct[name] < len(shown) or len(shown) < 1000]
    varied = sorted((n for n in varied if features[n].kind != "multi"), key=shown.distinct.__getitem__, reverse=True)
    roles = {"user": _USER_WORDS, "item": shape.ITEM_WORDS}
    for role, words in roles.items():
        named = [name for name in shown.named(words, varied) if name != draft.settings.get("user")]
        named.sort(key=lambda name: shown.filled(name) < 0.9)  # an id that only those who log in have comes last
        draft.guess(role, next(iter(shown.named("u?id", named) or named), None))
    for role in roles:
        taken = [draft.settings.get(each) for each in roles]
        spare = (n for n in varied if n not in taken and features[n].kind == "categorical" and not features[n].left_out)
        if not draft.guess(role, next(spare, None), "a guess, by its many values: check it"):
            raise UserError(f"no field looks like the {role}; add --set {role}=FIELD. {_found(shown)}")
    ids = [_known(shown, draft.settings[role]) for role in roles]
    draft.features = {name: feature for name, feature in features.items() if name not in ids}


def _tick(draft: Draft, time_ms: np.ndarray) -> None:
    """Ticks of a few impressions make a replay slow, and teach nothing sooner."""
    gaps = np.diff(np.sort(time_ms))
    gap_ms = float(np.minimum(gaps, _TICKS[-1][1]).mean()) if len(gaps) > 1000 else 0
    every = next((name for name, ms in _TICKS if ms >= 50 * gap_ms), _TICKS[-1][0])
    draft.guess("publish.every", every, "how often a new version goes live")

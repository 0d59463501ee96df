"""Guesses each field's kind, and whether it gives the label away."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ops.init.sample import Sample, has_word
from ops.init.shape import LISTS, time_formats
from streamer.config.types import Kind
from streamer.decoding.encoder import Problems, encode_feature
from streamer.metrics import Quality

_ID_WORDS = r"id|code|zip|postcode|type|category|sku|c"
_FEEDBACK_WORDS = (
    "click(s|ed)?|label|dwell|play(ed)?|watch(ed)?|stay|liked?|hate|follow(ed)?|forward|share[d]?|comment(ed)?"
    "|purchased?|bought|conversion|converted|revenue|rating|reward|long|enter"
)
_HISTORY_WORDS = "past|prev|previous|prior|last|recent|history|total|count|num|rate|avg|mean|range|days?"
_SUSPICIOUS_AUC = 0.8
_FEWEST_ROWS, _ROWS_FOR_A_REPEAT = 20, 1000


class Feature(NamedTuple):
    kind: Kind
    note: str
    left_out: bool = False
    leaks: bool = False


def guess_feature(sample: Sample, name: str, labels: np.ndarray) -> Feature:
    distinct, filled = sample.distinct[name], sample.filled(name)
    kind = _kind(sample, name)
    note = f"{distinct:,} values" + (f", in {filled:.0%} of the events" if filled < 1 else "")
    if leak := _leak(sample, name, kind, labels):
        return Feature(kind, f"may give the label away: {leak}", left_out=True, leaks=True)
    if distinct < 2 and filled in (0, 1):
        return Feature(kind, "it never changes", left_out=True)
    if time_formats(sample, name):
        return Feature(kind, "a time; log an age or an hour instead", left_out=True)
    names_an_event = has_word(name, "impression|request|req|event|trace") and has_word(name, "u?u?id")
    events = sample.slates.get(name, len(sample))
    if names_an_event or (kind == "categorical" and distinct > 0.9 * filled * events >= 0.5 * events):
        return Feature(kind, "it hardly ever repeats", left_out=True)
    if kind == "numeric" and distinct == events >= _ROWS_FOR_A_REPEAT and not _has_fractions(sample, name):
        return Feature(kind, "it never repeats, like a row's number", left_out=True)
    if has_word(name, "position|pos|slot|rank"):
        return Feature(kind, "if the ranking decides it, give all items of a request the same, such as 1")
    return Feature(kind, note)


def _kind(sample: Sample, name: str) -> Kind:
    problems: Problems = {}
    buckets, present = encode_feature(name, "numeric", sample.texts(name), problems)
    if len(problems) > 0.001 * len(present) or not present.any():
        return "multi" if sample.share_like(name, LISTS) > 0.02 else "categorical"
    is_id = has_word(name, _ID_WORDS) or sample.share_like(name, r"^\s*0\d") > 0
    # Years, say, would all fall into a bucket or two.
    is_narrow = len(np.unique(buckets)) <= 2 and sample.distinct[name] <= 1000
    is_varied = _has_fractions(sample, name) or sample.distinct[name] > 50
    return "numeric" if is_varied and not (is_id or is_narrow) else "categorical"


def _has_fractions(sample: Sample, name: str) -> bool:
    return sample.share_like(name, r"\.\d*[1-9]") > 0


def _leak(sample: Sample, name: str, kind: Kind, labels: np.ndarray) -> str | None:
    """Judged by the click rate of each value in every other row, on the rows between."""
    values = sample.ids[name]
    if kind == "numeric":
        keys, present = encode_feature(name, kind, sample.columns[name], {})
        values = np.zeros(len(labels), np.int64)
        values[present] = keys
    elif sample.distinct[name] > len(labels) / _FEWEST_ROWS:
        values = pc.is_valid(sample.columns[name]).to_numpy(zero_copy_only=False) * (values != 0)
    groups = np.unique(values, return_inverse=True)[1]
    size, overall = groups.max() + 1, (labels.sum() + 0.5) / (len(labels) + 1)
    shown, clicked = (np.bincount(groups[::2], weights, size) for weights in (None, labels[::2]))
    rates, quality = (clicked + 5 * overall) / (shown + 5), Quality()
    quality.add(np.log(rates / (1 - rates))[groups[1::2]].astype(np.float32), labels[1::2])
    auc = quality.summary()["auc"] or 0
    if auc > _SUSPICIOUS_AUC and min(labels.sum(), (~labels).sum()) >= _FEWEST_ROWS:
        return f"alone it has an AUC of {auc:.2f}"
    unusual = labels[groups != np.bincount(groups).argmax()]
    if len(unusual) >= _FEWEST_ROWS and unusual.mean() > 0.98 and overall ** len(unusual) < 1e-9:
        return f"{unusual.mean():.0%} of the impressions without its commonest value were clicked"
    if has_word(name, _FEEDBACK_WORDS) and not has_word(name, _HISTORY_WORDS):
        return "by its name, it is known only after the impression"
    return None

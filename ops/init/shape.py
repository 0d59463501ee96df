"""Guesses how events lie in a sample's rows: their kinds, slates, labels and times."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ops.init.sample import Sample, has_word, usable_names
from streamer.decoding import sql
from streamer.decoding.ids import hash_ids
from streamer.decoding.layout import NO, YES, word_ids
from streamer.decoding.lists import split_lists
from streamer.decoding.messages import field_names, named_columns, parse_messages
from streamer.errors import UserError
from streamer.units import now_ms

ITEM_WORDS = "item|video|product|article|ad|movie|song|track|sku|content|doc|news|post|listing|offer|creative|candidate"
LISTS = r"^\s*\[|^\s*[^\s,|;]+(\s*[|;,]\s*[^\s,|;]+)+\s*$"
_TIME_WORDS = "time|timestamp|ts|date|datetime|at|when|hour|ms"
_ARRIVAL_WORDS = "ingest|receiv|sent|insert|collect|load|process|updat"
# The likeliest first. A list that was viewed is an impression, where a product that was viewed may follow a click.
_SHOWN_WORDS = (
    ["impressions?|imp"],
    ["shown?|display(ed)?|exposure|served?|recommendations?|slate"],
    ["view(ed)?", "list"],
    ["view(ed)?"],
)
_YEAR_2000_MS = 946_684_800_000
_DAYS = "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"
_FORMATS = [
    *(f"{day} {time}" for day in _DAYS for time in ("%H:%M:%S", "%H:%M:%S.%g", "%H:%M")),
    *("%d/%m/%Y %I:%M:%S %p", "%m/%d/%Y %I:%M:%S %p", "%Y%m%d%H%M%S", "%y%m%d%H"),
]


def guess_kinds_of_event(sample: Sample) -> tuple[str, list[str], list[str]] | None:
    """The field that tells impressions from clicks, and its values for each."""
    for name in (name for name, count in sample.distinct.items() if 2 <= count <= 30):
        values = sorted(pc.unique(sample.columns[name]).drop_null().to_pylist())
        clicks = [value for value in values if has_word(value, "click(s|ed)?|tap(ped)?|select(ed)?")]
        for words in _SHOWN_WORDS:
            shown = [value for value in values if all(has_word(value, each) for each in words) and value not in clicks]
            if clicks and shown:
                return name, shown, clicks
    return None


def is_among(sample: Sample, name: str, values: list[str]) -> np.ndarray:
    return np.isin(word_ids(sample.columns[name]), word_ids(pa.array(values)))


def guess_label(sample: Sample) -> str | None:
    def is_binary(name: str) -> bool:
        yes, no = (is_among(sample, name, words).mean() for words in (YES, NO))
        return yes > 0 and no > 0 and yes + no > 0.99

    binary = [name for name, count in sample.distinct.items() if count <= 10 and is_binary(name)]
    return next(iter(sample.named("click(ed)?", binary) or sample.named("label|target|y", binary)), None)


def guess_slate(shown: Sample, clicked: Sample | None) -> tuple[str, str | None] | None:
    """The field that lists the items. If it lists bare ids, also the name that clicks have for such an id."""
    for name in (name for name in shown.columns if shown.share_like(name, LISTS) > 0.5):
        if shown.share_like(name, r"^\s*\[\s*\{") > 0.5:
            return name, None
        listed = hash_ids(split_lists(shown.columns[name]).flatten())
        for other in clicked.named(ITEM_WORDS) if clicked else ():
            if clicked and other not in shown.columns and np.isin(clicked.ids[other], listed).mean() > 0.5:
                return name, other
    return None


def spread(sample: Sample, slate: str, item: str | None, most_rows: int) -> Sample:
    lists = split_lists(sample.columns[slate])
    rows, elements = pc.list_parent_indices(lists)[:most_rows], lists.flatten()[:most_rows]
    columns = {name: values.take(rows) for name, values in sample.columns.items() if name != slate}
    slates = dict.fromkeys(columns, len(pc.unique(rows)))
    if item:
        return Sample({**columns, item: elements}, slates)
    names = usable_names(sorted(field_names(elements[:2000].drop_null().to_pylist())))
    own = named_columns(parse_messages(elements.cast(pa.large_binary()), names), names) if names else {}
    own = {f"{slate}.{name}" if name in columns else name: values for name, values in own.items()}
    return Sample(columns | own, slates)


def read_times(values: pa.Array, time_format: str | None) -> np.ndarray:
    """-1 where there is none."""
    ms = sql.query(f"SELECT {sql.time_ms('text', 'VARCHAR', time_format)} AS ms FROM input", text=values)["ms"]
    return ms.fill_null(-1).to_numpy()


def time_formats(sample: Sample, name: str) -> list[str | None]:
    """The ways in which a field reads as recent times. None is the way that needs no format."""
    texts = sample.columns[name].drop_null()
    texts = texts.take(np.arange(0, len(texts), len(texts) // 5000 + 1))

    def fits(time_format: str | None) -> bool:
        ms = read_times(texts, time_format)
        return len(ms) > 0 and bool(((ms > _YEAR_2000_MS) & (ms < now_ms() + 86_400_000)).mean() > 0.98)

    if not has_word(name, _TIME_WORDS) and sample.share_like(name, r"\d:\d\d") < 0.5:
        return []  # a number that is not named as a time may as well be an id
    return [None] if fits(None) else [time_format for time_format in _FORMATS if fits(time_format)]


def guess_time(sample: Sample, stream: str, given: str | None = None) -> tuple[str, str | None] | None:
    """The field with the latest times, as others may say when an item was made or a click's impression was shown."""
    candidates = {
        name: formats for name in ([given] if given else sample.columns) if (formats := time_formats(sample, name))
    }
    if not candidates:
        return (given, None) if given else None

    def rank(name: str) -> tuple[bool, float]:
        ms = read_times(sample.columns[name], candidates[name][0])
        is_own = not re.search(_ARRIVAL_WORDS + ("" if stream == "clicks" else "|click|end"), name.lower())
        return is_own and (ms >= 0).mean() > 0.9, float(ms[ms >= 0].mean())

    name = max(candidates, key=rank)
    if len(formats := candidates[name]) > 1:
        example = sample.texts(name)[0].as_py()
        raise UserError(
            f"{name} is {example!r}, in which day and month could be either way round; "
            f"add --set '{stream}.time_format=\"{formats[0]}\"', or the same with {formats[1]}"
        )
    return name, formats[0]

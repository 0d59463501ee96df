"""From rows as they are logged to a row for each event: other events left out, slates spread, labels read."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.config.settings import POSITION, ROW, Config
from streamer.decoding.decoder import Decoder
from streamer.decoding.ids import hash_ids
from streamer.decoding.lists import split_lists
from streamer.decoding.messages import parse_messages

MAX_SLATE = 1000
_ROW_MS = 100  # between rows that have no time
YES, NO = ["1", "yes", "y", "t"], ["0", "-1", "no", "n", "f"]  # as ids, true and 1.0 are 1


class Layout:
    """`fields` are the decoder's. A row is read with `logged`, which adds those that only the layout needs.

    `shared` says that the other stream reads the same rows. With `spread` off, a slate stays one row.
    """

    def __init__(self, config: Config, stream: str, fields: Sequence[str], shared: bool, spread: bool = True) -> None:
        self.stream, self.fields = stream, list(fields)
        self.time_format, self.where = config.streams[stream].time_format, config.streams[stream].where
        self._item, is_shown = config.item, stream == "impressions"
        self.slate = config.impressions.slate if is_shown and spread else None
        self.label = config.impressions.label if is_shown else None
        self._keeps_bad_rows = is_shown or not shared  # so that each is rejected once
        self.logged = list(dict.fromkeys([*fields, *self.where, *filter(None, [self.slate, self.label])]))

    @property
    def is_plain(self) -> bool:
        return not (self.where or self.slate or self.label or {ROW, POSITION} & {*self.fields})

    def apply(self, table: pa.Table) -> pa.Table:
        """Takes what `parse_messages` gives for `logged`, with `origin` and `message`. Other columns pass through.

        Adds `position` and, for a label, `clicked`. With a slate, the fields must be text.
        """
        if self.where:
            table = self._select(table)
        if self.slate:
            table = self._spread(table, self.slate)
        else:
            table = table.append_column("position", pa.array(np.zeros(len(table), np.int64)))
        if POSITION in self.logged:
            table = _replaced(table, self._column(POSITION), pc.add(table["position"], 1))
        if ROW in self.logged:
            rows = table["origin"]
            if self.slate:
                parts = rows.cast(pa.string()), pc.add(table["position"], 1).cast(pa.string())
                rows = pc.binary_join_element_wise(*parts, "/")
            table = _replaced(table, self._column(ROW), rows)
            if self.fields[0] == ROW:
                table = _replaced(table, "time_ms", pc.multiply(table["origin"], _ROW_MS))
        return self._read_label(table, self.label) if self.label else table

    def _column(self, field: str) -> str:
        return f"f{self.logged.index(field)}"

    def _select(self, table: pa.Table) -> pa.Table:
        wanted = np.ones(len(table), bool)
        for field, values in self.where.items():
            ids = word_ids(table[self._column(field)].combine_chunks())
            wanted &= np.isin(ids, word_ids(pa.array(values)))
            if field == next(iter(self.where)):  # the others may belong to one kind of event alone
                table = _spoilt(table, ids == 0, f"the field {field!r} of {self.stream}.where is missing")
        bad = table["problem"].is_valid().to_numpy(zero_copy_only=False)
        return table.filter(wanted | bad if self._keeps_bad_rows else wanted & ~bad)

    def _spread(self, table: pa.Table, slate: str) -> pa.Table:
        lists = split_lists(table[self._column(slate)].combine_chunks())
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        table = _spoilt(table, lists.is_null().to_numpy(zero_copy_only=False), f"the slate {slate!r} is missing")
        table = _spoilt(table, lengths > MAX_SLATE, f"the slate {slate!r} lists over {MAX_SLATE} items")
        good = table["problem"].is_null().to_numpy(zero_copy_only=False)
        counts = np.where(good, lengths, 1)
        rows = np.repeat(np.arange(len(table)), counts)
        positions = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        starts = np.cumsum(lengths) - lengths
        elements = lists.flatten().take(pa.array(starts[rows] + positions, mask=~good[rows]))
        # A message is copied once, not for each item.
        messages = table["message"].take(pa.array(rows, mask=positions > 0))
        table = _replaced(table.drop_columns("message"), self._column(slate), pa.nulls(len(table), pa.string()))
        table = table.take(rows).append_column("message", messages).append_column("position", pa.array(positions))
        return self._with_own_fields(table, elements.cast(pa.string()), slate)

    def _with_own_fields(self, table: pa.Table, elements: pa.Array, slate: str) -> pa.Table:
        """An element's fields lie over the event's. One that is no object is the item's id."""
        is_object = pc.starts_with(pc.utf8_ltrim_whitespace(elements), "{").fill_null(False)
        own = {self._item: pc.if_else(is_object, None, elements)}
        if is_object.true_count:
            objects = pc.if_else(is_object, elements, "{}").cast(pa.large_binary())
            parsed = parse_messages(objects, [field.removeprefix(f"{slate}.") for field in self.logged])
            bad = parsed["problem"].is_valid().to_numpy(zero_copy_only=False)
            table = _spoilt(table, bad, f"an item of the slate {slate!r} is not valid JSON")
            plain = own[self._item]
            own = {field: parsed[self._column(field)] for field in self.logged[1:]}  # the time is the event's
            own[self._item] = pc.coalesce(plain, own[self._item]) if self._item in own else plain
        for field in own.keys() & self.logged:
            name = self._column(field)
            table = _replaced(table, name, pc.coalesce(own[field], table[name].cast(pa.string())))
        return table

    def _read_label(self, table: pa.Table, label: str) -> pa.Table:
        ids = word_ids(table[self._column(label)].combine_chunks())
        clicked, passed = (np.isin(ids, hash_ids(pa.array(words))) for words in (YES, NO))
        table = _spoilt(table, ~(clicked | passed), f"the label {label!r} is none of 1, 0, -1, true, false, yes and no")
        return table.append_column("clicked", pa.array(clicked))


def topic_layouts(config: Config, decoders: Mapping[str, Decoder]) -> dict[str, Layout]:
    return {name: Layout(config, name, decoder.fields, config.shares_a_topic) for name, decoder in decoders.items()}


def word_ids(values: pa.Array) -> np.ndarray:
    """As `hash_ids`, whatever the letter case."""
    return hash_ids(pc.utf8_lower(values) if pa.types.is_string(values.type) else values)


def _replaced(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def _spoilt(table: pa.Table, rows: np.ndarray, problem: str) -> pa.Table:
    """The first problem of a row stands."""
    if not rows.any():
        return table
    problems = pc.if_else(pa.array(rows), problem, pa.scalar(None, pa.string()))
    return _replaced(table, "problem", pc.coalesce(table["problem"].cast(pa.string()), problems))

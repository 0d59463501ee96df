"""Requests to rank, and their fields as the columns that the encoder takes."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamer.config.types import Kind
from streamer.decoding.encoder import Problems
from streamer.decoding.messages import parse_messages
from streamer.errors import UserError

Fields = Mapping[str, Any]

_ABSENT = object()


class Request(NamedTuple):
    """An item and the context make one impression. Where both have a field, the item's counts."""

    context: Fields
    items: Sequence[Fields]
    top: int | None = None

    def error(self, index: int, problem: str) -> "RequestError":
        """For the encoder's problem with the row of an item, which begins with the field's name."""
        field = re.split(" (?:is not|lists over|cannot be read)", problem)[0]
        place = "context" if find(self.items[index], field, _ABSENT) is _ABSENT else f"items[{index}]"
        return RequestError(f"{place}.{field}", problem[len(field) + 1 :])


class RequestError(UserError):
    """`field` is a path such as items[3].price, and begins the message."""

    def __init__(self, field: str, complaint: str) -> None:
        super().__init__(f"{field} {complaint}")
        self.field = field


def find(fields: Fields, name: str, default: Any = None) -> Any:
    """As in a message: the key of that very name or, failing that, a path into nested objects."""
    value = fields.get(name, default)
    if "." not in name or fields.get(name) is not None:
        return value
    inner: Any = fields
    for step in name.split("."):
        steps = {str(n): item for n, item in enumerate(inner)} if isinstance(inner, list | tuple) else inner
        if not isinstance(steps, Mapping) or step not in steps:
            return value
        inner = steps[step]
    return inner


def columns_of(requests: Sequence[Request], kinds: Mapping[str, Kind]) -> tuple[dict[str, pa.Array], Problems]:
    """A row for each item of each request. A context's value is converted once, and then repeated."""
    filled = [(context, items, set(chain.from_iterable(items))) for context, items, _ in requests if len(items)]
    rows = sum(len(request.items) for request in requests)
    columns, problems = {}, Problems()
    for name, kind in kinds.items():
        values: list[Any] = []
        repeats = {}
        for context, items, keys in filled:
            shared = find(context, name)
            if name not in keys and name.partition(".")[0] not in keys:
                repeats[len(values)] = len(items)
                values.append(shared)
            elif "." in name:
                values += [find(item, name, shared) for item in items]
            else:
                values += [item.get(name, shared) for item in items]
        column, unreadable = _column(values, kind)
        counts = np.ones(len(values), np.int64)
        counts[list(repeats)] = list(repeats.values())
        columns[name] = column if len(values) == rows else column.take(np.arange(len(values)).repeat(counts))
        if unreadable:
            starts = counts.cumsum() - counts
            problems |= {int(starts[at]): f"{name} cannot be read: {reason}" for at, reason in unreadable.items()}
    return columns, problems


def _column(values: list[Any], kind: Kind) -> tuple[pa.Array, Problems]:
    """Plain values go straight to Arrow. The rest take the way of a message, so that they are spelt as in training."""
    types = set(map(type, values)) - {NoneType}
    with suppress(OverflowError, UnicodeError):
        if kind in ("numeric", "scaled") and types <= {int, float, bool}:
            return pa.array(np.array(values, np.float64)), {}
        if kind == "multi" and types <= {list}:
            inner = set(map(type, chain.from_iterable(filter(None, values)))) - {NoneType}
            if inner <= {int} or inner == {str}:
                return pa.array(values, pa.list_(pa.large_string() if str in inner else pa.int64())), {}
        elif types <= {str}:
            return pa.array(values, pa.large_string()), {}
        elif types == {int}:
            return pa.array(values, pa.int64()), {}
        elif types <= {str, int, bool, float} and all(_has_one_spelling(v) for v in values if type(v) is float):
            texts = [value if value is None or type(value) is str else str(value).lower() for value in values]
            return pa.array(texts, pa.large_string()), {}
    messages = [json.dumps({"value": value}, default=_plain) for value in values]
    table = parse_messages(pa.array(messages, pa.large_binary()), ["value"])
    reasons = enumerate(table["problem"].to_pylist())
    return table["f0"].combine_chunks(), {at: why.replace("the message", "it") for at, why in reasons if why}


def _has_one_spelling(number: float) -> bool:
    """Outside this range, Python and DuckDB differ on exponents."""
    return number == 0 or 1e-4 <= abs(number) < 1e15


def _plain(value: Any) -> Any:
    """For what JSON has no type for."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, set | frozenset) else str(value)

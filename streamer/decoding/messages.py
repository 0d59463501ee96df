"""JSON messages to Arrow columns, a block at a time. A bad message spoils no other."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from models.jit import kernel
from streamer.decoding import sql

MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 64


def parse_messages(messages: pa.Array, fields: Sequence[str], time_format: str | None = None) -> pa.Table:
    """From large_binary messages, the text columns f0, f1, ..., `time_ms` from f0, and `problem`.

    A field's name with dots is a key of that very name or, failing that, a path into nested objects.
    """
    pointers: list[str] = []
    columns = []
    for number, field in enumerate(fields):
        escaped = field.replace("~", "~0").replace("/", "~1")
        choices = list(dict.fromkeys([f"/{escaped}", "/" + escaped.replace(".", "/")]))
        values = ", ".join(f"found[{len(pointers) + i + 1}]" for i in range(len(choices)))
        columns.append(f"coalesce({values}) AS f{number}")
        pointers += map(sql.literal, choices)
    statement = f"""
        WITH texts AS NOT MATERIALIZED (
            SELECT *, decode(message, 'replace') AS marked FROM input
        ), unmarked AS NOT MATERIALIZED (
            SELECT *, CASE WHEN starts_with(marked, chr(65279)) THEN marked[2:] ELSE marked END AS text FROM texts
        ), checked AS NOT MATERIALIZED (
            SELECT text, CASE
                WHEN message IS NULL OR text = '' THEN 'the message is empty'
                WHEN strlen(text) > {MAX_MESSAGE_BYTES} THEN 'the message is over 1 MiB'
                WHEN too_deep THEN 'the message is nested over {MAX_NESTING} levels deep'
                WHEN encode(marked) != message THEN 'the message is not UTF-8 text'
                WHEN NOT json_valid(text) THEN 'the message is not valid JSON'
                WHEN NOT starts_with(text, '{{') AND json_type(text) != 'OBJECT'
                    THEN 'the message is not a JSON object'
            END AS problem FROM unmarked
        ), extracted AS NOT MATERIALIZED (
            SELECT problem,
                json_extract_string(CASE WHEN problem IS NULL THEN text END, [{", ".join(pointers)}]) AS found
            FROM checked
        )
        SELECT *, {sql.time_ms("f0", "VARCHAR", time_format)} AS time_ms
        FROM (SELECT {", ".join(columns)}, problem FROM extracted)"""
    return sql.query(statement, message=messages, too_deep=pa.array(_too_deep(*text_buffers(messages))))


def named_columns(table: pa.Table, fields: Sequence[str]) -> dict[str, pa.Array]:
    """The columns f0, f1, ... by the names of their fields."""
    return {name: table[f"f{i}"].combine_chunks() for i, name in enumerate(fields)}


def text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The int64 offsets and the bytes of a large_binary or large_string array."""
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return _read_only(starts), _read_only(np.frombuffer(data or b"", np.uint8))


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False  # numba would compile once more for arrays that differ in this alone
    return array


def field_names(messages: Iterable[bytes | str], slate: str | None = None) -> set[str]:
    """The fields that valid messages have, nested ones with dots. It is slow, and meant for error messages."""
    names: set[str] = set()

    def collect(prefix: str, value: object) -> None:
        for key, inner in value.items() if isinstance(value, dict) else ():
            names.add(prefix + key)
            collect(f"{prefix}{key}.", inner)
            for element in inner if prefix + key == slate and isinstance(inner, list) else ():
                collect("", element)

    for message in messages:
        with suppress(ValueError):
            collect("", json.loads(message))
    return names


@kernel
def _too_deep(starts: np.ndarray, data: np.ndarray) -> np.ndarray:
    deep = np.zeros(len(starts) - 1, np.bool_)
    for i in range(len(deep)):
        message = data[starts[i] : starts[i + 1]]
        brackets = 0
        for j in range(len(message)):
            brackets += message[j] | 0x20 == 0x7B  # [ or {
        if brackets <= MAX_NESTING:
            continue
        depth, quoted, escaped = 0, False, False
        for byte in message:
            if escaped:
                escaped = False
            elif byte == 0x22:
                quoted = not quoted
            elif quoted:
                escaped = byte == 0x5C
            else:
                depth += (byte | 0x20 == 0x7B) - (byte | 0x20 == 0x7D)
                deep[i] |= depth > MAX_NESTING
    return deep

"""Lists that were logged as text."""

import pyarrow as pa

from streamer.decoding import sql


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def split_lists(values: pa.Array) -> pa.Array:
    """From 3,7 or 3|7 or 3;7, JSON, or Python's spelling. An object in a list stays JSON."""
    if is_list(values.type):
        return values
    return sql.query(
        r"""SELECT CASE
            WHEN NOT starts_with(ltrim(text), '[')
                THEN string_split(replace(replace(text, '|', ','), ';', ','), ',')
            WHEN json_valid(text) THEN json_extract_string(text, '$[*]')
            WHEN text IS NOT NULL THEN coalesce(TRY_CAST(text AS VARCHAR[]), [text]) END AS items FROM input""",
        text=values.cast(pa.large_string()),
    )["items"].combine_chunks()

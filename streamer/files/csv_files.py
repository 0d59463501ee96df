"""CSV files as spreadsheets save them, in DuckDB's SQL."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import duckdb

from streamer.decoding import sql
from streamer.decoding.probation import SAMPLE_EVENTS
from streamer.errors import UserError
from streamer.files.paths import Paths, head_of

# Options of read_csv. The first keeps unreadable lines for `add_bad_rows`, and the second reads whole lines.
KEEP_BAD_ROWS = "store_rejects = true, rejects_table = 'bad_rows', rejects_scan = 'bad_scans'"
AS_LINES = (
    r"columns = {'message': 'VARCHAR'}, auto_detect = false, header = false, delim = e'\x01', quote = '', escape = '', "
    "strict_mode = false, max_line_size = 16000000, hive_partitioning = false"
)
IRREGULAR = "it is no regular CSV; its lines must all end alike (LF or CRLF), and its quotes must close"
_SEPARATORS = ",;|\t"
_TITLE_CELLS = 2  # at most
_HEAD_BYTES = 256 << 10


def loose(name: str) -> str:
    """Headers are typed by people: "User ID" is user_id."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def header_of(path: Path, fields: Sequence[str] = ()) -> tuple[int, str]:
    """The first line that names the most fields, or else that is no title, and how many lines come before it."""
    lines = head_of(path, _HEAD_BYTES).splitlines()[:20]
    texts = [_bare(line.decode("utf-8-sig", "replace")) for line in lines]
    wanted = set(map(loose, fields))
    ranks = [
        (len(wanted.intersection(cells)), len(cells) > _TITLE_CELLS or _heads_two_columns(texts[number:]))
        for number, cells in enumerate(map(_cells, texts))
    ]
    title_rows = ranks.index(max(ranks))
    try:
        return title_rows, [line.decode("utf-8-sig") for line in lines[: title_rows + 1]][-1]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error


def by_header(paths: Paths, fields: Sequence[str]) -> list[Paths]:
    """Runs of files that begin alike. DuckDB would read only the columns that the first file has."""
    return [Paths(list(run)) for _, run in groupby(paths.files, lambda path: header_of(path, fields))]


def csv_names(database: duckdb.DuckDBPyConnection, paths: Paths) -> list[str]:
    """Those of the first file. Unlike `Csv`, it lets DuckDB find that there is no header."""
    title_rows, line = header_of(paths.files[0])
    options = f"skip = {title_rows}{_separator_hint(line)}, ignore_errors = true"
    return database.sql(f"FROM read_csv({Paths(paths.files[:1]).arguments(database, 'read_csv', options)})").columns


def _separator_hint(header: str) -> str:
    """Lists in the cells can mislead DuckDB, so a header with one kind of separator decides."""
    separators = set(_SEPARATORS).intersection(_unquoted(header))
    return f", delim = '{separators.pop()}'" if len(separators) == 1 else ""


def _heads_two_columns(bare_lines: Sequence[str]) -> bool:
    """A title can have two cells too, but then a wider line lies below it. A "|" in a value makes none wider."""
    first, *below = bare_lines
    if len(_cells(first)) != 2:
        return False
    separator = next(character for character in first if character in _SEPARATORS)
    widths = [len(line.split(separator) if separator in line else _cells(line)) for line in below]
    return max(widths, default=0) == 2


def _cells(bare_line: str) -> list[str]:
    return [loose(cell) for cell in re.split(f"[{_SEPARATORS}]", bare_line)]


def _bare(line: str) -> str:
    """Up to the last filled cell. A spreadsheet pads a title at its end, and pandas leaves a header's start empty."""
    return _unquoted(line).rstrip(f"{_SEPARATORS} ")


def _unquoted(line: str) -> str:
    """Only the separators between cells are left."""
    return re.sub(r'"[^"]*"', lambda cell: re.sub(f"[{_SEPARATORS}]", "", cell[0][1:-1]), line)


class Csv:
    """`columns` are for files without a header. `rows` is the table to select from, with every value as text."""

    def __init__(
        self, cursor: duckdb.DuckDBPyConnection, paths: Paths, fields: Sequence[str], columns: Sequence[str]
    ) -> None:
        hint = ""
        if columns:
            header = f"header = false, names = [{', '.join(map(sql.literal, columns))}]"
        else:
            title_rows, line = header_of(paths.files[0], fields)
            header, hint = f"header = true, skip = {title_rows}", _separator_hint(line)
        # strict_mode = false would take mixed line ends, but also drop a row's extra cells and so shift its values.
        dialect = f"{header}, all_varchar = true, comment = ''"
        sniffed = cursor.sql(f"FROM sniff_csv({paths.first}, {dialect}{hint}, ignore_errors = true)")
        [(separator, quote, escape)] = sniffed.select("Delimiter, Quote, Escape").fetchall()
        # DuckDB goes by the first rows, but the first cell that needs quotes may come later. Tabs need none.
        quote = '"' if separator != "\t" or quote == '"' else ""
        escape = escape if quote and escape == "\\" else quote
        dialect += f", delim = {sql.literal(separator)}, quote = '{quote}', escape = '{escape}'"
        arguments = paths.arguments(cursor, "read_csv", f"{dialect}, ignore_errors = true")
        self.rows = f"read_csv({arguments}, {KEEP_BAD_ROWS})"
        self._cursor, self._good_rows = cursor, f"read_csv({arguments})"
        self._has_semicolons = separator == ";"

    def with_decimal_point(self, column: str) -> str:
        """In a column with decimal commas, points and spaces mark thousands."""
        if not self._has_semicolons:
            return column
        sample = f"SELECT {column} AS text FROM {self._good_rows} LIMIT {SAMPLE_EVENTS}"
        any_comma = f"SELECT bool_or(regexp_matches(text, '\\d,\\d')) FROM ({sample})"
        number = rf"regexp_full_match({column}, '\s*-?(\d+|\d{{1,3}}([.\pZ]\d{{3}})+)(,\d+([eE][-+]?\d+)?)?\s*')"
        if self._cursor.sql(any_comma).fetchall() != [(True,)]:
            number += f" AND contains({column}, ',')"  # the first may come later
        return rf"if({number}, replace(regexp_replace({column}, '[.\pZ]', '', 'g'), ',', '.'), {column})"


def add_bad_rows(cursor: duckdb.DuckDBPyConnection, table: str, whole_rows: bool) -> None:
    # After a stray quote, any number of rows may have been taken for one cell.
    unclosed = r"""SELECT file_path, line FROM bad_rows JOIN bad_scans USING (scan_id, file_id)
        WHERE error_type = 'UNQUOTED VALUE' OR regexp_matches(csv_line, '\S\s*\n\s*\S') ORDER BY ALL LIMIT 1"""
    for path, line in cursor.sql(unclosed).fetchall():
        raise UserError(f"cannot read {path} from line {line} on: {IRREGULAR}")
    # DuckDB has replaced a line's bad bytes, so unmarked it could pass for a good message.
    mark = "unreadable: " if whole_rows else ""
    cursor.execute(f"""
        INSERT INTO {table} BY NAME
        SELECT 'line ' || line || ' cannot be read: ' || first(error_message) AS problem, line AS origin,
            encode('{mark}' || first(csv_line)) AS message
        FROM bad_rows WHERE regexp_matches(csv_line, '[^\\s,;]') GROUP BY file_id, line""")

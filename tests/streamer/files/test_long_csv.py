"""DuckDB guesses a file's dialect from its first 20,480 rows. What comes later must read just the same."""

import csv
import io
import random

import pytest

from streamer.errors import UserError
from streamer.files.log_file import LogFile, open_database
from streamer.files.options import Options

pytestmark = pytest.mark.parametrize("rows_before", [5, 30_000])


def values(folder, text, **options):
    (folder / "log.csv").write_text(text, newline="")
    with open_database(folder) as database:
        LogFile(folder / "log.csv").load(database, "log", ["ts", "value"], Options(**options))
        return [value for (value,) in database.sql("SELECT f1 FROM log ORDER BY origin").fetchall()]


@pytest.mark.parametrize(
    ("cell", "value"),
    [('"a"', "a"), ('"a,b"', "a,b"), ('"5"" disk"', '5" disk'), ('"a\nb"', "a\nb"), ("#fff", "#fff"), ("'a'", "'a'")],
)
def test_the_first_cell_with_a_special_character(tmp_path, rows_before, cell, value):
    text = "ts,value\n" + "1,x\n" * rows_before + f"2,{cell}\n3,y\n"
    assert values(tmp_path, text) == ["x"] * rows_before + [value, "y"]


@pytest.mark.parametrize("seed", range(6))
def test_what_the_csv_module_writes_comes_back(tmp_path, rows_before, seed):
    rng, text = random.Random(seed), io.StringIO()
    cells = ["x"] * rows_before + ["".join(rng.choices("ab,;|\"'#\\\n é", k=rng.randint(1, 6))) for _ in range(200)]
    csv.writer(text, delimiter=",;|"[seed % 3]).writerows([("ts", "value"), *enumerate(cells)])
    assert values(tmp_path, text.getvalue()) == cells


def test_cells_that_look_like_another_dialect(tmp_path, rows_before):
    cells = ["x"] * rows_before + ["ba,','", "a'", ",'a,b'"]
    assert values(tmp_path, "ts;value\n" + "".join(f"1;{cell}\n" for cell in cells)) == cells


def test_such_cells_change_no_name(tmp_path, rows_before):
    cells = ["x"] * rows_before + ["ba,','", "a'", ",'a,b'"]
    (tmp_path / "log.csv").write_text("ts;user;value\n" + "".join(f"1;2;{cell}\n" for cell in cells))
    with open_database(tmp_path) as database:
        assert LogFile(tmp_path / "log.csv").field_names(database) == ["ts", "user", "value"]


def test_the_first_decimal_comma(tmp_path, rows_before):
    text = "ts;value\n" + "1;7\n" * rows_before + "2;1.234,5\n"
    assert values(tmp_path, text, numeric=["value"]) == ["7"] * rows_before + ["1234.5"]


def test_between_tabs_a_stray_quote_is_text(tmp_path, rows_before):
    text = "ts\tvalue\n" + "1\tx\n" * rows_before + '2\t"Hi" there\n3\ty\n'
    assert values(tmp_path, text)[rows_before:] == ['"Hi" there', "y"]


def test_quotes_may_be_escaped_as_spark_does(tmp_path, rows_before):
    assert values(tmp_path, "ts,value\n" + '1,"[\\"a\\"]"\n' * rows_before) == ['["a"]'] * rows_before


@pytest.mark.parametrize("cell", ["x", '"x,y"'])
@pytest.mark.parametrize(("first", "then"), [("\n", "\r\n"), ("\r\n", "\n")])
def test_line_ends_that_change_are_named(tmp_path, rows_before, cell, first, then):
    with pytest.raises(UserError, match="its lines must all end alike"):
        values(tmp_path, f"ts,value{first}" + f"1,{cell}{first}" * rows_before + f"1,{cell}{then}" * 10)


@pytest.mark.parametrize("rest", [lambda: "3,y\n" * 10, lambda: '3,"y,z"\n' * 10, lambda: "3,y\n" * 600_000 + '4,5"\n'])
def test_an_open_quote_swallows_no_rows(tmp_path, rows_before, rest):
    with pytest.raises(UserError, match=r'its quotes must close|Line: 2,"open'):
        values(tmp_path, "ts,value\n" + "1,x\n" * rows_before + '2,"open\n' + rest())

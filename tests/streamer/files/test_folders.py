"""Logs in many files, as Spark, Hive and pandas leave them."""

import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streamer.errors import UserError
from streamer.files.log_file import LogFile, open_database
from streamer.files.options import Options


def write(folder, name, ids):
    path, table = folder / "log" / name, pa.table({"ts": [1_700_000_000] * len(ids), "id": ids})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.startswith(".json"):
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        (pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, path)


def read(folder, pattern="", field="id"):
    with open_database(folder) as database:
        LogFile(folder / "log" / pattern).load(database, "log", ["ts", field], Options())
        return [value for (value,) in database.sql("SELECT f1::VARCHAR FROM log ORDER BY origin").fetchall()]


@pytest.mark.parametrize("pattern", ["", "*", "*.parquet", "**", "**/*.parquet"])
def test_each_part_is_read_once_and_unfinished_ones_never(tmp_path, pattern):
    write(tmp_path, "monday.parquet/part-0.parquet", ["a"])
    write(tmp_path, "tuesday.parquet/part-0.parquet", ["b"])
    write(tmp_path, "tuesday.parquet/_temporary/0/part-0.parquet", ["b"])
    write(tmp_path, ".ipynb_checkpoints/copy.parquet", ["b"])
    (tmp_path / "log/_SUCCESS").touch()
    assert read(tmp_path, pattern) == ["a", "b"]


@pytest.mark.parametrize("pattern", ["_old", "_old/*.csv", "_old/a.csv"])
def test_a_hidden_folder_is_read_when_it_is_named(tmp_path, pattern):
    write(tmp_path, "_old/a.csv", ["a"])
    assert read(tmp_path, pattern) == ["a"]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_folders_name_becomes_a_field(tmp_path, ending):
    write(tmp_path, f"shop=north/a.{ending}", ["a"])
    write(tmp_path, f"shop=south/a.{ending}", ["b"])
    assert read(tmp_path, field="shop") == ["north", "south"]


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl", "json"])
def test_a_folders_name_replaces_no_column(tmp_path, ending):
    write(tmp_path, f"id=9/json=1/message=2/a.{ending}", ["a", "b"])
    assert read(tmp_path) == ["a", "b"]


def test_numbered_files_are_read_in_the_order_of_their_numbers(tmp_path):
    for day in range(12):
        write(tmp_path, f"day_{day}.csv", [day])
    assert read(tmp_path) == [str(day) for day in range(12)]


@pytest.mark.parametrize("other", ["events.jsonl.1", "a.jsonl.bz2", "more.csv"])
def test_no_file_is_skipped_unasked(tmp_path, other):
    write(tmp_path, "events.jsonl", ["a"])
    write(tmp_path, other, ["b"])
    with pytest.raises(UserError, match="must be of one format"):
        read(tmp_path)
    assert read(tmp_path, "*.jsonl") == ["a"]


def test_links_are_followed_and_lead_to_no_file_twice(tmp_path):
    write(tmp_path, "day-2/a.csv", ["b"])
    write(tmp_path, "../archive/a.csv", ["a"])
    (tmp_path / "log/day-1").symlink_to(tmp_path / "archive")
    (tmp_path / "log/latest").symlink_to("day-2")
    assert read(tmp_path) == ["a", "b"]
    (tmp_path / "log/day-3.csv").symlink_to("gone.csv")
    with pytest.raises(UserError, match=r"day-3\.csv is a link to nothing"):
        read(tmp_path)


def test_a_delta_table_is_refused(tmp_path):
    write(tmp_path, "part-0.parquet", ["a"])
    write(tmp_path, "_delta_log/0.json", ["a"])
    with pytest.raises(UserError, match="is a Delta table"):
        read(tmp_path)


def test_floats_in_one_file_round_no_ids_of_another(tmp_path):
    write(tmp_path, "a.parquet", [7])
    write(tmp_path, "b.parquet", [float("nan")])
    assert read(tmp_path) == ["7.0", "nan"]
    write(tmp_path, "c.parquet", [2**60 + 1])
    with pytest.raises(UserError, match=r"id has long integers in some files .* and floats in others"):
        read(tmp_path)


def read_csvs(folder, *texts, optional=()):
    (folder / "log").mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"log/{number}.csv").write_text(text)
    with open_database(folder) as database:
        LogFile(folder / "log").load(database, "log", ["ts", "id", "tag"], Options(optional=optional))
        good = database.sql("SELECT origin, f1, f2 FROM log WHERE problem IS NULL ORDER BY origin").fetchall()
        return good, len(database.sql("FROM log WHERE problem IS NOT NULL"))


@pytest.mark.parametrize(
    "other", ["ts,id,tag\n2,b,y\n", "Tag,more,TS,id\ny,0,2,b\n", "ts;id;tag\n2;b;y\n", "Tuesday\nts,id,tag\n2,b,y\n"]
)
def test_each_csv_is_read_by_its_own_header(tmp_path, other):
    first = "ts,id,tag\n1,a,x\n1,a,cell,too many\n"
    assert read_csvs(tmp_path, first, other, first) == ([(1, "a", "x"), (2, "b", "y"), (3, "a", "x")], 2)


def test_a_column_that_comes_and_goes(tmp_path):
    texts = "ts,id\n1,a\n", "ts,id,tag\n2,b,y\n", "ts,id\n3,c\n"
    assert read_csvs(tmp_path, *texts, optional=["tag"]) == ([(1, "a", None), (2, "b", "y"), (3, "c", None)], 0)
    with pytest.raises(UserError, match=r"0\.csv has no column 'tag', which other files have"):
        read_csvs(tmp_path, *texts)


@pytest.mark.parametrize(("other", "field"), [("ts,sku,tag\n2,b,y\n", "id"), ("2,b,y\n3,c,z\n", "ts")])
def test_a_csv_with_a_renamed_column_or_no_header_is_named(tmp_path, other, field):
    with pytest.raises(UserError, match=rf"1\.csv has no column '{field}'"):
        read_csvs(tmp_path, "ts,id,tag\n1,a,x\n", other)


@pytest.mark.parametrize("blank", ["", "\n", '""\n', "\ufeff\r\n", "ts,id,tag\n"])
def test_the_export_of_a_day_without_events(tmp_path, blank):
    assert read_csvs(tmp_path, blank, "ts,id,tag\n1,a,x\n", blank) == ([(1, "a", "x")], 0)

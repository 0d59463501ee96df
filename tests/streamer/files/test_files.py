"""Log files as people save them give the clean file's result."""

import gzip
import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from streamer.errors import UserError
from tests.support.project import Project, counts_of, outcome, shop_logs

IMPRESSIONS, CLICKS = shop_logs(minutes=4, per_minute=100)
IMPRESSIONS = IMPRESSIONS.set_column(7, "price", pc.add(pc.multiply(IMPRESSIONS["price"], 10), 0.5))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return outcome(Project(tmp_path_factory.mktemp("clean")).backtest(IMPRESSIONS, CLICKS))


def as_csv(separator=",", number=str):
    def cell(value):
        return (
            f'"{",".join(map(str, value))}"'
            if isinstance(value, list)
            else number(value)
            if isinstance(value, float)
            else str(value)
        )

    rows = [IMPRESSIONS.column_names, *(row.values() for row in IMPRESSIONS.to_pylist())]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def as_lines():
    return "".join(json.dumps(row) + "\n" for row in IMPRESSIONS.to_pylist())


SAVED = {
    "plain.csv": lambda: as_csv().encode(),
    "tabs.tsv": lambda: as_csv("\t").encode(),
    "german.csv": lambda: as_csv(";", lambda value: str(value).replace(".", ",")).encode(),
    "thousands.csv": lambda: as_csv(number=lambda value: f'"{value:,}"').encode(),
    "points.csv": lambda: as_csv(";", lambda value: f"{value:,}".translate(str.maketrans(",.", ".,"))).encode(),
    "array.json": lambda: json.dumps(IMPRESSIONS.to_pylist(), indent=2).encode(),
    "lines.json": lambda: as_lines().encode(),
    "windows.CSV": lambda: as_csv().replace("\n", "\r\n").encode("utf-8-sig"),
    "title.csv": lambda: ("Impressions, November\n\n" + as_csv()).encode(),
    "empty rows.csv": lambda: (as_csv().replace("\n", "\n\n", 5) + ",,,,,,,,\n  \n").encode(),
    "header.csv": lambda: as_csv().replace("user_id,item_id", " User ID ,ITEM_ID").encode(),
    "it's [1].csv.gz": lambda: gzip.compress(as_csv().encode()),
    "PACKED.CSV.GZ": lambda: gzip.compress(as_csv().encode()),
    "packed.csv.zst": lambda: pa.compress(as_csv().encode(), "zstd", asbytes=True),
    "plain.jsonl": lambda: as_lines().encode(),
    "windows.ndjson": lambda: (as_lines() + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "packed.jsonl.gz": lambda: gzip.compress(as_lines().encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_is_saved(project, clean, name):
    (project.folder / name).write_bytes(SAVED[name]())
    assert outcome(project.backtest(project.folder / name, CLICKS)) == clean


def test_any_row_order_typed_times_and_a_folder_of_parts(project, clean):
    shuffled = IMPRESSIONS.take(np.random.default_rng(0).permutation(len(IMPRESSIONS)))
    shuffled = shuffled.set_column(1, "ts", shuffled["ts"].cast(pa.timestamp("ms", "Asia/Tokyo")))
    pq.write_to_dataset(shuffled, project.folder / "parts", partition_cols=["segment"])
    (project.folder / "parts" / "_SUCCESS").touch()
    assert outcome(project.backtest(project.folder / "parts", CLICKS)) == clean
    assert outcome(project.backtest(project.folder / "parts/*/*.parquet", CLICKS)) == clean


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin"])
def test_every_type_of_time(project, clean, unit, zone):
    times = IMPRESSIONS["ts"].cast(pa.timestamp("ms")).cast(pa.timestamp(unit, zone))
    times = pc.add(times, pa.scalar(0 if unit == "ms" else 900, pa.duration("us")).cast(pa.duration(unit)))
    assert outcome(project.backtest(IMPRESSIONS.set_column(1, "ts", times), CLICKS)) == clean


def test_ids_that_a_warehouse_keeps_as_decimals(project):
    assert 0 in IMPRESSIONS["segment"].to_pylist()
    decimals = IMPRESSIONS.set_column(4, "segment", IMPRESSIONS["segment"].cast(pa.decimal128(38, 9)))
    project.change(features={"segment": "categorical"})
    assert outcome(project.backtest(decimals, CLICKS)) == outcome(project.backtest(IMPRESSIONS, CLICKS))


def test_a_struct_gives_the_same_as_nested_json(project):
    project.change(features={"context.device": "categorical"})
    nested = duckdb.from_arrow(IMPRESSIONS).project("*, {device: device} AS context").to_arrow_table()
    (project.folder / "i.jsonl").write_text("".join(json.dumps(row) + "\n" for row in nested.to_pylist()))
    assert outcome(project.backtest(nested, CLICKS)) == outcome(project.backtest(project.folder / "i.jsonl", CLICKS))


@pytest.mark.parametrize(
    ("name", "text", "bad_rows"),
    [
        (
            "i.csv",
            as_csv,
            [b"x,1,2\n", b"x,,1,1,1,1,phone,1,1\n", b"x\xff,1700000040000,1,1,1,1,phone,1,1\n"],
        ),
        ("i.jsonl", as_lines, [b"{oops\n", b"{}\n", b'{"impression_id": "\xff"}\n']),
    ],
)
def test_bad_rows_are_counted_and_kept_and_change_nothing_else(project, clean, name, text, bad_rows):
    lines = text().encode().splitlines(keepends=True)
    (project.folder / name).write_bytes(b"".join([*lines[:100], *bad_rows, *lines[100:]]))
    summary = project.backtest(project.folder / name, CLICKS)
    assert (counts_of(summary)["rejected_impressions"], summary["model_digest"]) == (3, clean[1])
    assert len(project.rejects()) == 3
    assert all(reject["reason"] and reject["message"] for reject in project.rejects())


def test_a_row_with_a_cell_too_many_is_rejected(project, clean):
    (project.folder / "i.csv").write_text(as_csv() + "x,1700000040000,1,1,1,1,phone,1,5,1\n")
    summary = project.backtest(project.folder / "i.csv", CLICKS)
    assert (counts_of(summary)["rejected_impressions"], summary["model_digest"]) == (1, clean[1])


@pytest.mark.parametrize("name", ["plain.csv", "plain.jsonl"])
def test_a_field_that_is_not_there_is_named_with_what_is(project, name):
    (project.folder / name).write_bytes(SAVED[name]())
    project.change(features={"devise": "categorical"})
    with pytest.raises(UserError, match=r"'devise' is not in .*did you mean 'device'"):
        project.backtest(project.folder / name, CLICKS)
    project.change(impressions={"optional": "devise"})
    assert counts_of(project.backtest(project.folder / name, CLICKS))["trained"] == len(IMPRESSIONS)


def test_day_and_month_are_not_guessed(project):
    ambiguous = IMPRESSIONS.set_column(1, "ts", pa.repeat("01/02/2023 10:00", len(IMPRESSIONS)))
    with pytest.raises(UserError, match=r"400 of the first 400 impressions are rejected.*time_format"):
        project.backtest(ambiguous, CLICKS)


def test_a_missing_or_broken_file_is_named(project):
    with pytest.raises(UserError, match=r"no Parquet, CSV or JSON Lines file at .*nothing\.csv"):
        project.backtest(project.folder / "nothing.csv", CLICKS)
    (project.folder / "empty.jsonl").touch()
    with pytest.raises(UserError, match=r"empty\.jsonl is empty"):
        project.backtest(project.folder / "empty.jsonl", CLICKS)
    (project.folder / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(UserError, match=r"cannot read .*cut\.parquet"):
        project.backtest(project.folder / "cut.parquet", CLICKS)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_csv_in_another_encoding_is_named(project, encoding):
    (project.folder / "log.csv").write_text(as_csv().replace("segment", "Größe"), encoding=encoding)
    with pytest.raises(UserError, match=r"log\.csv is not UTF-8 text"):
        project.backtest(project.folder / "log.csv", CLICKS)


def test_logs_without_rows(project):
    assert counts_of(project.backtest(IMPRESSIONS, CLICKS[:0])) == {"impressions": 400, "unlabelled": 400}
    assert counts_of(project.backtest(IMPRESSIONS[:0], CLICKS[:5])) == {"clicks": 5, "orphan_clicks": 5}

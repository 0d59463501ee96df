"""Logs of other shapes give the result of the plain two files."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pytest

from streamer.errors import UserError
from tests.support.project import Project, counts_of, outcome, shop_logs
from tests.support.shapes import BY_KIND, BY_SLATE, as_slates, in_one_log, slate_logs, write_lines

IMPRESSIONS, CLICKS = shop_logs(minutes=4, per_minute=100)
FLAT, NAMING_ITEMS = slate_logs(minutes=4, per_minute=100)


def plain(folder, *logs, **changes):
    (folder / "plain").mkdir()
    return outcome(Project(folder / "plain", **changes).backtest(*logs))


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_a_slate_of_objects(project, ending):
    project.change(**BY_SLATE)
    slates = as_slates(FLAT)
    log = write_lines(project.folder / "i.jsonl", slates) if ending == "jsonl" else pa.Table.from_pylist(slates)
    expected = plain(project.folder, FLAT, NAMING_ITEMS, join=BY_SLATE["join"])
    assert outcome(project.backtest(log, NAMING_ITEMS)) == expected


@pytest.mark.parametrize("spell", [list, "|".join, str], ids=["list", "bars", "python"])
def test_a_slate_of_ids_with_their_positions(project, spell):
    project.settings = {**project.settings, "features": {"segment": "categorical", "_position": "categorical"}}
    project.change(**BY_SLATE)
    slates = [{**slate, "items": spell([str(item["item_id"]) for item in slate["items"]])} for slate in as_slates(FLAT)]
    seen = []
    loop = project.train(pa.Table.from_pylist(slates), NAMING_ITEMS, lambda shown, _: seen.append(shown.samples.ids(0)))
    assert counts_of(loop.summary()) == {"impressions": 400, "trained": 400} | dict.fromkeys(
        ["clicks", "positives"], len(NAMING_ITEMS)
    )
    assert np.unique(np.concatenate(seen), return_counts=True)[1].tolist() == [100] * 4


def test_a_bad_slate_is_rejected_once_and_a_bad_item_alone(project):
    project.change(**BY_SLATE)
    first, *slates = as_slates(FLAT)
    bad = [
        {**first, "impression_id": "none", "items": None},
        {**first, "impression_id": "empty", "items": []},
        {**first, "impression_id": "long", "items": list(range(1001))},
        {**first, "impression_id": "price", "items": [{"item_id": 1}, {"item_id": 2, "price": "low"}, 3, None]},
    ]
    counts = counts_of(project.backtest(write_lines(project.folder / "i.jsonl", [first, *slates, *bad]), NAMING_ITEMS))
    assert (counts["trained"], counts["rejected_impressions"]) == (402, 4)
    assert sorted((reject["row"], reject["reason"]) for reject in project.rejects()) == [
        (101, "the slate 'items' is missing"),
        (103, "the slate 'items' lists over 1000 items"),
        (104, "price is not a number: 'low'"),
        (104, "the key field 'item_id' is missing"),
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"join": {"key": "impression_id"}}, "add item_id to join.key"),
        ({"features": {"prise": "numeric"}}, "'prise' is in no impressions.*did you mean 'price'"),
        ({"impressions": {"slate": "item"}}, "did you mean 'items'"),
    ],
)
def test_a_config_that_does_not_fit_the_slates_is_refused(project, changes, message):
    project.change(**BY_SLATE)
    project.change(**changes)
    with pytest.raises(UserError, match=message):
        project.backtest(write_lines(project.folder / "i.jsonl", as_slates(FLAT)), NAMING_ITEMS)


def test_one_file_for_both_with_other_events_and_other_key_names(project, caplog):
    project.change(**BY_KIND)
    events = [*in_one_log(IMPRESSIONS, CLICKS), {"kind": "purchase", "ts": 5}, {"ts": 5}]
    events[0]["kind"] = "View"
    log = write_lines(project.folder / "events.jsonl", events)
    log.write_text(log.read_text() + "{oops\n")
    counts, digest = plain(project.folder, IMPRESSIONS, CLICKS)
    assert outcome(project.backtest(log, None)) == (counts | {"impressions": 402, "rejected_impressions": 2}, digest)
    assert "where kind is 'purchase' (1)" in caplog.text
    project.change(clicks={"where": {"kind": "tap"}})
    with pytest.raises(UserError, match=r"clicks\.where matches no row.*kind is 'view' \(399\), 'click'"):
        project.backtest(log, None)


def test_one_file_needs_a_way_to_tell_the_clicks(project):
    with pytest.raises(UserError, match="give --clicks or --label"):
        project.backtest(IMPRESSIONS, None)
    project.change(impressions={"topic": "events"}, clicks={"topic": "events"})
    with pytest.raises(UserError, match="a field must tell them apart"):
        _ = project.config


@pytest.mark.parametrize("words", [(0, 1), (-1.0, 1.0), (False, True), ("No", "YES")])
def test_a_label_column(project, words):
    clicked = pc.is_in(IMPRESSIONS["impression_id"], CLICKS["impression_id"])
    project.change(impressions={"label": "click"})
    labelled = IMPRESSIONS.append_column("click", pc.if_else(clicked, words[1], words[0]))
    assert outcome(project.backtest(labelled, None)) == plain(project.folder, IMPRESSIONS, IMPRESSIONS.filter(clicked))


def test_a_labelled_file_with_no_header_time_or_key(project):
    labels = pc.is_in(IMPRESSIONS["impression_id"], CLICKS["impression_id"]).cast(pa.int8()).to_pylist()
    labels[:3] = 1, 2, None
    table = IMPRESSIONS.select(["user_id", "item_id", "price"]).add_column(0, "click", [labels])
    csv.write_csv(table, project.folder / "train.txt", csv.WriteOptions(include_header=False, delimiter="\t"))
    project.settings = {"user": "C1", "item": "C2", "features": {"I1": "numeric"}, "model": {"name": "lr"}}
    project.change(impressions={"label": "label", "columns": ["label", "C1", "C2", "I1"]})
    counts = counts_of(project.backtest(project.folder / "train.txt", None))
    assert (counts["trained"], counts["positives"], counts["rejected_impressions"]) == (398, labels.count(1), 2)
    assert json.loads(project.rejects()[0]["message"])["C1"] == str(table["user_id"][1])
    project.change(features={"label": "numeric"})
    with pytest.raises(UserError, match="'label' is the label"):
        _ = project.config

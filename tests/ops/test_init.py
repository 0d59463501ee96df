from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pytest
import yaml

from ops.cli import main
from tests.support.project import counts_of, shop_logs
from tests.support.shapes import as_slates, in_one_log, slate_logs, write_lines

IMPRESSIONS, CLICKS = shop_logs(minutes=6)
CLICKED = pc.is_in(IMPRESSIONS["impression_id"], CLICKS["impression_id"]).to_numpy()
FEATURES = dict.fromkeys(["segment", "category", "device"], "categorical") | {"price": "numeric", "tags": "multi"}


def init(project, impressions, clicks=None, *arguments):
    """The settings, and the counts of a replay with them."""
    files = project.files(impressions, clicks)
    project.path.unlink(missing_ok=True)
    words = ["--impressions", files[0], *(["--clicks", files[1]] if clicks is not None else []), *arguments]
    main(["init", *map(str, words), "--out", str(project.path)])
    return yaml.safe_load(project.path.read_text()), counts_of(project.backtest(*files))


def test_two_files_with_fields_that_give_the_label_away(project, capsys):
    noise = np.random.default_rng(0).random(len(CLICKED))
    extra = {
        "seconds": CLICKED * 20 + noise,
        "basket": pa.array(noise.astype(str), mask=~(CLICKED & (noise < 0.2))),
        "is_like": noise < 0.01,
        "past_clicks": noise * 9 + 1,
        "year": (1950 + noise * 75).astype(int),
        "__index_level_0__": noise.argsort(),
        "a: b\n#": noise < 0.5,
        "no": noise < 0.3,
        "odd\n# name": noise < 0.6,
    }
    table = pa.table({name: IMPRESSIONS[name] for name in IMPRESSIONS.column_names} | extra)

    settings, counts = init(project, table, CLICKS.rename_columns(["shown", "clickedAt"]))

    assert (settings["user"], settings["item"]) == ("user_id", "item_id")
    assert (settings["join"], settings["clicks"]) == (
        {"key": ["impression_id"], "window": "30s"},
        {"time": "clickedAt", "key": ["shown"]},
    )
    assert settings["features"] == FEATURES | {
        "past_clicks": "numeric",
        "year": "categorical",
        "no": "categorical",
        "odd\n# name": "categorical",
    }
    assert counts["positives"] >= 0.99 * len(CLICKS)
    assert [line.split("'")[1] for line in capsys.readouterr().out.splitlines()[:3]] == ["seconds", "basket", "is_like"]
    with pytest.raises(SystemExit, match="exists already"):
        main(["init", "--impressions", "any.csv", "--out", str(project.path)])


def test_files_that_pandas_wrote_with_its_index(project):
    impressions, clicks = project.folder / "i.csv", project.folder / "c.csv"
    IMPRESSIONS.drop_columns("tags").to_pandas().to_csv(impressions)
    CLICKS.to_pandas().to_csv(clicks)
    settings, counts = init(project, impressions, clicks)
    assert settings["features"].keys() == FEATURES.keys() - {"tags"}
    assert counts["positives"] >= 0.99 * len(CLICKS)


def test_slates_and_clicks_in_one_file(project):
    flat, clicks = slate_logs(minutes=6)
    settings, counts = init(project, write_lines(project.folder / "e.jsonl", in_one_log(as_slates(flat), clicks)))
    assert settings["impressions"] == {"where": {"kind": "view"}, "slate": "items", "time": "ts"}
    assert settings["features"] == FEATURES
    assert (counts["trained"], counts["positives"]) == (len(flat), len(clicks))


@pytest.mark.parametrize("given", [(), ("--set", "impressions.where.event=List Viewed")])
def test_an_analytics_log_with_anonymous_visitors_and_other_events(project, given):
    flat, clicks = slate_logs(minutes=6)

    def track(event, ts, user, **properties):
        who = {"anonymousId": f"a{user}", "userId": f"u{user}" if user % 3 == 0 else None}
        return {"event": event, "timestamp": ts, "receivedAt": ts + 900, **who, "properties": properties}

    log = [
        track("List Viewed", s["ts"], s["user_id"], rec=s["impression_id"], items=s["items"]) for s in as_slates(flat)
    ]
    for click in clicks.to_pylist():
        log += [
            track(name, click["ts"], 1, rec=click["impression_id"], item_id=click["item_id"])
            for name in ("Product Clicked", "Product Viewed")
        ]
    settings, counts = init(project, write_lines(project.folder / "e.jsonl", log), None, *given)

    assert (settings["user"], settings["clicks"]["time"]) == ("anonymousId", "timestamp")
    assert settings["impressions"]["where"] == {"event": "List Viewed"}
    assert "properties.rec" not in settings["features"]
    assert (counts["trained"], counts["positives"]) == (len(flat), len(clicks))


def test_slates_of_ids(project):
    flat, clicks = slate_logs(minutes=6)
    slates = [{**slate, "items": [item["item_id"] for item in slate["items"]]} for slate in as_slates(flat)]
    settings, counts = init(project, pa.Table.from_pylist(slates), clicks)
    assert (settings["item"], counts["trained"], counts["positives"]) == ("item_id", len(flat), len(clicks))


def test_a_file_without_a_header(project):
    names = [pc.binary_join_element_wise("x", IMPRESSIONS[n].cast("string"), "") for n in ("user_id", "item_id")]
    table = pa.table([CLICKED.astype(int), IMPRESSIONS["price"], *names], ["y", "price", "user", "item"])
    csv.write_csv(table, project.folder / "train.txt", csv.WriteOptions(include_header=False, delimiter="\t"))
    settings, counts = init(project, project.folder / "train.txt", None, "--label", "column0")
    assert (settings["user"], settings["item"], settings["features"]) == ("column2", "column3", {"column1": "numeric"})
    assert (counts["impressions"], counts["positives"]) == (len(table), len(CLICKS))


@pytest.mark.parametrize("above", ["", "sep=,\n", "Clicks in November,,,,\n,,,,\n"])
def test_a_spreadsheets_title_total_and_spaces_change_no_guess(project, above):
    line = "{when:%d %b %Y %H:%M:%S}, {user_id}, {item_id}, {tags[0]}|{tags[1]}, {clicked:d}\n"
    rows = [
        line.format(**event, when=datetime.fromtimestamp(event["ts"] // 1000, UTC), clicked=clicked)
        for event, clicked in zip(IMPRESSIONS.to_pylist(), CLICKED.tolist(), strict=True)
    ]
    (project.folder / "log.csv").write_text(
        "".join([above, "ts,user_id,item_id,tags,click\n", *rows, "Total,,,,360\n"])
    )
    settings, counts = init(project, project.folder / "log.csv")
    assert (settings["impressions"]["time"], settings["features"]) == ("ts", {"tags": "multi"})
    assert (counts["positives"], counts["rejected_impressions"]) == (len(CLICKS), 1)


def test_day_and_month_are_not_guessed(project):
    times = pc.strftime(pc.add(IMPRESSIONS["ts"], -10 * 86_400_000).cast(pa.timestamp("ms")), "%d/%m/%Y %H:%M")
    table = IMPRESSIONS.set_column(1, "when", times).append_column("click", [CLICKED])
    with pytest.raises(SystemExit, match=r"either way round; add --set 'impressions\.time_format="):
        init(project, table)
    settings, counts = init(project, table, None, "--set", 'impressions.time_format="%d/%m/%Y %H:%M"')
    assert (settings["impressions"]["time"], counts["positives"]) == ("when", len(CLICKS))


def test_logs_with_nothing_in_common_get_a_message(project):
    with pytest.raises(SystemExit, match=r"no field leads from a click to an impression.*--set join\.key"):
        init(project, IMPRESSIONS, shop_logs(minutes=2, start_ms=1_600_000_000_000)[1])


@pytest.mark.parametrize("above", ["", "Clicks in November\n\n"])
@pytest.mark.parametrize(("joint", "end"), [("|", "\n"), (";", "\n"), ("|", ",\n")])
def test_a_header_of_two_columns_is_no_title(project, tmp_path, joint, end, above):
    keys = pc.binary_join_element_wise(IMPRESSIONS["impression_id"], "1", joint)
    rows = "".join(f"{click['impression_id']}{joint}1,{click['ts']}{end}" for click in CLICKS.to_pylist())
    (tmp_path / "clicks.csv").write_text(f"{above}impression_id,ts{end}{rows}")
    impressions = IMPRESSIONS.drop_columns("impression_id").append_column("impression_id", keys)
    settings, counts = init(project, impressions, tmp_path / "clicks.csv")
    assert settings["join"]["key"] == ["impression_id"]
    assert counts["positives"] >= 0.99 * len(CLICKS)

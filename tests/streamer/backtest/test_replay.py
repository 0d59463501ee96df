import json
from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.metrics import roc_auc_score

from ops.feast_repo import create_repo
from streamer.backtest import judge, progress
from streamer.units import format_time
from tests.support.project import MINUTE, T0, shop_logs

HOUR = 60 * MINUTE


def column(predictions, name):
    return predictions.sort_by("impression_id")[name].to_numpy()


def test_stale_models_and_baselines_fall_behind_after_a_shift(project, capsys, monkeypatch):
    monkeypatch.setattr(judge, "_ROWS_AT_A_TIME", 1000)
    monkeypatch.setattr(progress, "EVERY_S", 0)
    project.change(publish={"every": "1h"}, join={"window": "10s"})
    logs = shop_logs(minutes=72 * 60, per_minute=5, shift_ms=T0 + 30 * HOUR)

    findings, predictions = project.replay(*logs, "--compare", "frozen,daily", "--warm-up", "20h")

    runs = findings["runs"]
    assert runs["deepfm"]["auc"] > runs["daily"]["auc"] > runs["frozen"]["auc"]
    assert min(runs["logistic"]["auc"], runs["popularity"]["auc"]) > 0.55
    assert findings["verdict"].startswith("Online learning is worth it here: against the daily model")
    printed = capsys.readouterr()
    assert findings["verdict"] in printed.out
    assert "left" in printed.err
    hours = (column(predictions, "time").astype(np.int64) // 1000 - findings["warmed_up_ms"]) / HOUR
    online, frozen, daily = (column(predictions, f"prediction{name}") for name in ("", "_frozen", "_daily"))
    assert (online == frozen)[hours < 0].all()
    assert (frozen == daily)[hours < 23].all()
    assert (frozen != daily)[hours > 24].all()
    assert roc_auc_score(column(predictions, "label")[hours >= 0], frozen[hours >= 0]) == pytest.approx(
        runs["frozen"]["auc"], abs=1e-4
    )
    assert (
        sum(findings["blocks"]["promoted"])
        == json.loads((project.folder / "out/summary.json").read_text())["versions"]["promoted"]
    )
    assert findings["delays"]["too_late"] == pytest.approx(np.exp(-2), abs=0.02)


def test_each_run_of_a_grid_scores_as_it_would_alone_and_all_get_the_longest_windows_labels(project):
    logs = shop_logs(minutes=12)
    varied = "--vary", "model.name=fm,mf", "--vary", "publish.every=2m,3m", "--vary", "join.window=2s,1m"

    findings, predictions = project.replay(*logs, *varied)

    assert findings["main"] == "model.name=fm publish.every=2m join.window=1m"
    assert len(findings["runs"]) == 8
    assert sum(column(predictions, "label")) == len(logs[1])
    order = pc.sort_indices(logs[0]["impression_id"]).to_numpy()
    for name, every, window in (("mf", "3m", "2s"), ("fm", "3m", "1m")):
        project.change(model={"name": name}, publish={"every": every}, join={"window": window})
        alone = np.full(len(order), np.nan)
        project.train(*logs, lambda shown, _, alone=alone: alone.put(shown.origin - 1, shown.logit))
        scores = column(predictions, f"prediction_model.name={name} publish.every={every} join.window={window}")
        trained = np.isfinite(alone[order])
        assert trained.mean() > 0.9
        np.testing.assert_allclose(scores[trained], 1 / (1 + np.exp(-alone[order][trained])))


def test_an_alarm_names_the_run_that_raised_it(project, capsys):
    impressions, clicks = shop_logs(minutes=30)
    until_an_outage = clicks.filter(pc.less(clicks["ts"], T0 + 15 * MINUTE))

    project.replay(impressions, until_an_outage, "--vary", "model.name=fm,mf")

    lines = capsys.readouterr().err
    assert "model.name=fm: alarm clicks_lost" in lines
    assert "model.name=mf: alarm clicks_lost" in lines


def test_later_labels_and_feature_values_change_no_earlier_prediction(project):
    impressions, clicks = shop_logs(minutes=12)
    cut_ms = T0 + 7 * MINUTE + 30_000
    later = pc.field("ts") >= cut_ms
    project.change(feast={"repo": "feast"}, features={"users:mood": "categorical"})
    results = []
    for changed in (0, 1):
        times = [datetime.fromtimestamp(ms / 1000, UTC) for ms in (T0 - 1, cut_ms) for _ in range(300)]
        moods = np.arange(600) % 7 + changed * (np.arange(600) >= 300)
        view = pa.table({"user_id": np.arange(600) % 300, "mood": moods, "event_timestamp": times})
        create_repo(project.folder / "feast", {"users": view})
        prices = np.where(impressions["ts"].to_numpy() >= cut_ms, 1 + 99 * changed, 1) * impressions["price"].to_numpy()
        others = impressions.filter(later).select(["impression_id", "ts"])[::3] if changed else clicks.filter(later)
        logs = impressions.set_column(7, "price", [prices]), pa.concat_tables([clicks.filter(~later), others])
        results.append(project.replay(*logs, "--compare", "frozen", "--warm-up", "3m")[1])
    earlier = column(results[0], "time").astype(np.int64) // 1000 < cut_ms
    for name in ("prediction", "prediction_frozen", "prediction_logistic", "prediction_popularity"):
        same = column(results[0], name) == column(results[1], name)
        assert same[earlier].all()
        assert not same[~earlier].all()
    assert (column(results[0], "label") != column(results[1], "label"))[earlier].any()


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_keys_that_do_not_match_are_shown_and_stay_text(project, capsys):
    impressions, clicks = shop_logs(minutes=3)
    name, prefix = "<img src=x onerror=alert(1)>", "<script>alert(1)</script>"
    project.change(features={name: "categorical"})
    clicks = clicks.set_column(0, "impression_id", pc.binary_join_element_wise(prefix, clicks["impression_id"], ""))

    findings, _ = project.replay(impressions.append_column(name, impressions["device"]), clicks)

    assert "Next to no clicks (0.0%) match an impression (an impression has impression_id='18bc" in findings["verdict"]
    assert f"a click has impression_id='{prefix}18bc" in capsys.readouterr().err
    page = Tags((project.folder / "out/report.html").read_text())
    assert not page.names & {"script", "img", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert name in page.text
    assert findings["verdict"] in page.text


def test_clicks_in_another_time_zone_are_told_from_wrong_keys(project):
    impressions, clicks = shop_logs(minutes=3)
    findings, _ = project.replay(impressions, clicks.set_column(1, "ts", pc.add(clicks["ts"], 2 * HOUR)))
    assert "the typical click comes 2h after its impression" in findings["verdict"]


def test_a_span_keeps_the_clicks_of_its_last_impressions_and_an_empty_one_has_a_report(project):
    impressions, clicks = shop_logs(minutes=6)
    first, last = T0 + MINUTE, T0 + 4 * MINUTE
    _, predictions = project.replay(impressions, clicks, "--from", format_time(first), "--to", format_time(last))
    within = impressions.filter((pc.field("ts") >= first) & (pc.field("ts") < last))
    assert column(predictions, "impression_id").tolist() == column(within, "impression_id").tolist()
    assert (
        sum(column(predictions, "label")) == pc.is_in(within["impression_id"], clicks["impression_id"]).to_numpy().sum()
    )
    findings, predictions = project.replay(impressions, clicks, "--to", "2001-01-01", "--compare", "daily")
    assert (findings["verdict"][:25], len(predictions)) == ("There is nothing to judge", 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--compare", "frozn"], "did you mean 'frozen'?"),
        (["--vary", "model.name=fm,deepmf"], "did you mean 'deepfm'?"),
        (["--vary", "model.name"], "--vary takes key=value,value"),
        (["--vary", "user=a,b"], "all runs must see the same events"),
        (["--vary", "model.dim=1,2,3,4,5,6,7,8,9"] * 2, "81 runs; the limit is 64"),
        (["--vary", "model.layers=[8],[8,4]", "--save-state", "s"], "cannot go with --vary"),
        (["--from", "01/02/2024"], "write a time as 2024-05-01"),
        (["--from", "2024-02-01", "--to", "2024-01-01"], "--from must be before --to"),
        (["--label", "click"], "--clicks cannot be given too"),
    ],
)
def test_a_wrong_argument_is_named(project, arguments, message):
    with pytest.raises(SystemExit) as stop:
        project.replay(*shop_logs(minutes=1), *arguments)
    assert message in str(stop.value)

import json
import subprocess
import sys

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.project import outcome, shop_logs


def test_help_imports_neither_torch_nor_feast():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "ops", "--help"], capture_output=True, text=True)
    assert "replay" in done.stdout
    assert not {"torch", "feast", "numba"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_replay_writes_its_results_and_leaves_the_state_alone(project):
    (project.folder / "models.py").write_text("raise SystemExit('the wrong models')")
    impressions, clicks = shop_logs(minutes=10)
    files = project.files(impressions, clicks)

    done = project.cli("replay", "--impressions", files[0], "--clicks", files[1], "--out", "out")

    assert done.returncode == 0, done.stderr
    out = project.folder / "out"
    summary, predictions = (
        json.loads((out / "summary.json").read_text()),
        pq.read_table(out / "predictions.parquet"),
    )
    assert outcome(summary) == outcome(project.backtest(impressions, clicks))
    assert predictions.column_names == ["impression_id", "time", "label", "prediction"]
    by_id = predictions.sort_by("impression_id")
    assert by_id["impression_id"] == impressions.sort_by("impression_id")["impression_id"]
    assert pc.divide(by_id["time"].cast("int64"), 1000) == impressions.sort_by("impression_id")["ts"]
    assert by_id["label"].cast("bool") == pc.is_in(by_id["impression_id"], clicks["impression_id"])
    assert roc_auc_score(by_id["label"], by_id["prediction"]) == pytest.approx(summary["served"]["auc"], abs=1e-4)
    assert not (project.folder / "state").exists()


def test_a_replay_that_fails_says_why_in_one_line_and_keeps_earlier_results(project):
    files = project.files(*shop_logs(minutes=1))
    (project.folder / "out").mkdir()
    (project.folder / "out/predictions.parquet").write_text("earlier")
    line = project.refusal(
        "replay", "--impressions", files[0], "--clicks", files[1], "--out", "out", "--set", "user=uid"
    )
    assert "the field 'uid' is not in" in line
    assert [path.read_text() for path in (project.folder / "out").iterdir()] == ["earlier"]

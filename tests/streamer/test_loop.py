import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

from models.networks import NETWORKS
from streamer.loop import Loop
from streamer.metrics import Quality
from streamer.state.archive import read_archive, write_archive
from tests.support.project import MINUTE, T0, counts_of, outcome, shop_logs
from tests.support.stretches import by_minute

TS = pc.field("ts")


def served_logits(project, *logs):
    found = []
    project.train(*logs, lambda shown, labels: found.append((shown.time_ms, shown.logit, labels)))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def quality_between(served, start_ms, end_ms=2**62):
    time_ms, logits, labels = served
    quality, within = Quality(), (time_ms >= start_ms) & (time_ms < end_ms)
    quality.add(logits[within], labels[within])
    return quality.summary()


def saved_and_restored(loop, config, folder):
    write_archive(folder / "saved", loop.state())
    return Loop(config, saved=read_archive(folder / "saved", "saved"))


VARIANTS = {
    **{name: {"model": {"name": name}} for name in NETWORKS},
    "eager": {"join": {"labels": "eager"}},
    "down-sampled": {"train": {"negative_rate": 0.3}},
    "ftrl": {
        "model": {"name": "wide_deep", "crosses": [["tags", "segment"]]},
        "train": {"weight_optimizer": "ftrl"},
    },
    "scaled": {"features": {"price": "scaled"}, "model": {"name": "dcn"}},
    "pair rates": {"rates": [["segment", "category"], "tags"]},
    "no rates": {"rates": False},
    "few ids": {"ids": {"memory": "64KiB", "expire_after": "2m"}},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_loop_restored_at_every_turn_ends_like_an_unbroken_one(project, variant):
    project.change(**VARIANTS[variant])
    logs = shop_logs(minutes=6, per_minute=150)
    loop = Loop(project.config)
    for stretch in by_minute(project.stretches(*logs)):
        loop = saved_and_restored(loop, project.config, project.folder)
        loop.advance(stretch)

    assert loop.final_summary() == project.backtest(*logs)
    assert counts_of(loop.summary())["trained"] == 900
    assert loop.gate.promoted >= 3


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_loop_that_moves_between_gpu_and_cpu_serves_like_one_on_the_cpu(project, variant):
    project.change(**VARIANTS[variant])
    project.change(train={"precision": "float32"})  # bfloat16 rounds differently on each
    logs = shop_logs(minutes=12, per_minute=1000, users=3000)
    on_cpu, loop = project.backtest(*logs), Loop(project.config)
    for minute, stretch in enumerate(by_minute(project.stretches(*logs))):
        if minute % 4 == 0:
            project.change(train={"device": "cpu" if minute == 4 else "auto"})
            loop = saved_and_restored(loop, project.config, project.folder)
        loop.advance(stretch)

    assert loop.live.model.device.type == "cuda"
    assert loop.summary()["counts"] == on_cpu["counts"]
    assert loop.summary()["served"] == pytest.approx(on_cpu["served"], abs=0.01)


def test_later_labels_change_no_earlier_prediction(project):
    impressions, clicks = shop_logs()
    cut_ms = T0 + 10 * MINUTE
    fewer = clicks.filter((cut_ms > TS) | (pc.bit_wise_and(TS, 1) == 0))
    (time_ms, logits, _), (_, other, _) = (
        served_logits(project, impressions, clicks),
        served_logits(project, impressions, fewer),
    )
    assert np.array_equal(logits[time_ms < cut_ms + MINUTE], other[time_ms < cut_ms + MINUTE])
    assert not np.array_equal(logits, other)


def test_events_sent_twice_train_once(project):
    impressions, clicks = shop_logs()
    once = project.backtest(impressions, clicks)
    twice = project.backtest(pa.concat_tables([impressions] * 2), pa.concat_tables([clicks] * 2))
    assert counts_of(twice)["duplicate_impressions"] == len(impressions)
    assert counts_of(twice)["duplicate_clicks"] == counts_of(twice)["positives"] == len(clicks)
    assert twice["model_digest"] == once["model_digest"]


@pytest.mark.parametrize("labels", ["wait", "eager"])
@pytest.mark.parametrize("fault", ["lost", "other key"])
def test_fifteen_minutes_without_clicks_do_not_teach_that_nobody_clicks(project, fault, labels):
    project.change(join={"labels": labels})
    impressions, clicks = shop_logs(minutes=40, per_minute=600)
    outage = (TS >= T0 + 20 * MINUTE) & (TS < T0 + 35 * MINUTE)
    renamed = clicks.filter(outage).to_pylist() if fault == "other key" else []
    renamed = pa.Table.from_pylist(
        [{**click, "impression_id": "v2/" + click["impression_id"]} for click in renamed], clicks.schema
    )
    logs = impressions, pa.concat_tables([clicks.filter(~outage), renamed])

    summary = project.backtest(*logs)

    assert counts_of(summary)["unlabelled"] == pytest.approx(15 * 600, rel=0.1)
    assert "clicks_lost" in summary["alarms"]
    assert quality_between(served_logits(project, *logs), T0 + 35 * MINUTE)["calibration"] == pytest.approx(1, abs=0.15)


def test_a_feature_that_stops_coming_raises_an_alarm(project, monkeypatch, caplog):
    monkeypatch.setattr("streamer.backtest.file_source.BLOCK_ROWS", 1000)
    impressions, clicks = shop_logs(minutes=6, per_minute=3000)
    prices = pc.if_else(pc.less(impressions["ts"], T0 + MINUTE), impressions["price"], None)
    assert "features_absent" in project.backtest(impressions.set_column(7, "price", prices), clicks)["alarms"]
    assert "impressions has price" in caplog.text


def test_extreme_numbers_and_ticks_with_one_label_leave_the_model_finite(project):
    project.change(features={"price": "scaled", "size": "numeric"})
    impressions, _ = shop_logs(minutes=10)
    extremes = np.resize([1e300, -np.inf, np.nan, 0, 1e-300], len(impressions))
    impressions = impressions.drop_columns("price").append_column("price", [extremes]).append_column("size", [extremes])
    summary = project.backtest(impressions, impressions.select(["impression_id", "ts"]))
    assert counts_of(summary)["positives"] == len(impressions)
    assert summary["served"]["logloss"] < 0.4


def test_ever_new_ids_stay_within_the_budget_and_frequent_ones_stay_known(project):
    project.change(ids={"memory": "300kB"})
    logs = shop_logs(minutes=30, per_minute=600, users=10**6)
    loop = Loop(project.config)
    for stretch in by_minute(project.stretches(*logs)):
        loop.advance(stretch)
        assert len(loop.live.model.table) <= len(loop.learner.model.table) <= 1000
    project.change(ids={"memory": "1GB"})
    unlimited = project.train(*logs)
    assert len(unlimited.live.model.table) > 10_000
    assert loop.summary()["served"]["auc"] > unlimited.summary()["served"]["auc"] - 0.01


def test_ids_expire(project):
    project.change(ids={"expire_after": "1h"})
    logs = shop_logs(minutes=360, per_minute=10, item_life_ms=10 * MINUTE)
    assert len(project.train(*logs).live.model.table) < len(np.unique(logs[0]["item_id"])) / 2


@pytest.mark.parametrize(
    "changes",
    [
        {"train": {"negative_rate": 0.2}},
        {"join": {"labels": "eager"}},
        {"join": {"labels": "eager"}, "train": {"negative_rate": 0.5}},
    ],
)
def test_a_skewed_diet_keeps_scores_calibrated_and_counts_unchanged(project, changes):
    logs = shop_logs(minutes=40, per_minute=1000)
    plain = project.backtest(*logs)
    project.change(**changes)
    skewed = project.backtest(*logs)
    late = quality_between(served_logits(project, *logs), T0 + 10 * MINUTE)
    assert outcome(skewed)[0] == outcome(plain)[0]
    assert outcome(skewed)[1] != outcome(plain)[1]
    assert late["calibration"] == pytest.approx(1, abs=0.06)
    assert late["auc"] > plain["served"]["auc"]


@pytest.mark.parametrize("negative_rate", [1, 0.1])
def test_the_first_version_already_knows_a_low_click_rate(project, negative_rate):
    project.change(train={"negative_rate": negative_rate})
    served = served_logits(project, *shop_logs(minutes=4, per_minute=10_000, click_rate=0.01))
    assert quality_between(served, T0 + 2 * MINUTE, T0 + 3 * MINUTE)["calibration"] == pytest.approx(1, abs=0.3)


def test_drift_is_reported_after_a_shift_and_not_before(project):
    summary = project.backtest(*shop_logs(minutes=60, per_minute=1500, shift_ms=T0 + 46 * MINUTE))
    assert summary["drift"]
    assert all("2023-11-14T23:00" < time < "2023-11-14T23:08" for time in summary["drift"])


def test_an_old_model_recovers_from_a_shift_about_as_fast_as_a_young_one(project):
    project.change(model={"name": "fm"}, rates=False)

    def loss_after_shift(age):
        logs = shop_logs(minutes=age + 5, per_minute=4000, start_ms=T0 - age * MINUTE, shift_ms=T0)
        return quality_between(served_logits(project, *logs), T0 + 3 * MINUTE)["ne"]

    assert loss_after_shift(age=200) < loss_after_shift(age=5) + 0.03


def test_a_network_of_the_users_own_even_from_a_file_named_models(project):
    (project.folder / "models.py").write_text(
        "import torch\n"
        "class Mine(torch.nn.Module):\n"
        "    def __init__(self, shape, gain=1.0):\n"
        "        super().__init__()\n"
        "        self.gain = gain\n"
        "    def forward(self, embeddings, weights):\n"
        "        return self.gain * weights.sum(dim=1)\n"
    )
    project.change(model={"name": "models:Mine", "gain": 0.5})
    loop = project.train(*shop_logs())
    assert loop.live.model.network.gain == 0.5
    assert loop.summary()["served"]["auc"] > 0.55


def test_a_network_with_dropout_ends_alike_after_a_restart(project):
    (project.folder / "noisy.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Dropout):\n"
        "    def __init__(self, shape): super().__init__()\n"
        "    def forward(self, embeddings, weights): return super().forward(weights).sum(1)\n"
    )
    project.change(model={"name": "noisy:Net"})
    logs, loop = shop_logs(minutes=6), Loop(project.config)
    for stretch in by_minute(project.stretches(*logs)):
        loop.advance(stretch)
        loop = saved_and_restored(loop, project.config, project.folder)
    assert loop.final_summary()["model_digest"] == project.backtest(*logs)["model_digest"]

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from streamer.errors import UserError
from streamer.events import Events
from streamer.export import export_ids, export_samples
from streamer.loop import Loop
from tests.support.project import shop_logs
from tests.support.shapes import BY_KIND, BY_SLATE, as_slates, in_one_log, slate_logs, write_lines
from tests.support.stored import store_version

LOGS = shop_logs(minutes=8)


@pytest.fixture
def loop(project):
    project.change(model={"name": "fm"}, features={"price": "scaled"})
    loop = project.train(*LOGS)
    store_version(project, loop)
    return loop


def column(path, name):
    return np.array(pq.read_table(path)[name].to_pylist())


def test_ids_and_samples_give_the_embeddings_that_the_model_scores_with(project, loop):
    samples, out = LOGS[0][:50], project.folder / "out.parquet"
    assert export_samples(project.config, None, str(project.files(samples, LOGS[1])[0]), out) == 50
    matrices, fields = column(out, "embeddings"), json.loads(pq.read_schema(out).metadata[b"fields"])
    assert matrices.shape == (50, len(fields), 16)
    shown = Events.concat([stretch.impressions for stretch in project.stretches(samples, LOGS[1])])
    shown = shown[np.argsort(shown.origin)]
    embeddings, weights, numbers = loop.live.model.look_up(loop.live.score(shown.samples)[0])
    logits = loop.live.model.network(
        torch.from_numpy(matrices).float(), loop.live.model.scale(embeddings, weights, numbers)[1]
    )
    np.testing.assert_allclose(
        logits.detach() + loop.live.model.dense["base_logit"], loop.live.score(shown.samples)[1], atol=1e-5
    )

    ids = project.folder / "ids.csv"
    ids.write_text("Item ID\n" + "".join(f"{item}\n" for item in samples["item_id"].to_pylist()) + "never seen\n")
    done = project.cli("export", "--ids", ids, "--version", 1, "--out", out)
    assert done.returncode == 0, done.stderr
    assert column(out, "known").tolist() == [True] * 50 + [False]
    assert np.array_equal(column(out, "embedding"), [*matrices[:, fields.index("item_id")], np.zeros(16)])


def test_samples_are_read_in_the_shape_that_the_config_gives(project, loop):
    (flat, clicks), out = slate_logs(minutes=1), project.folder / "out.parquet"
    export_samples(project.config, None, str(project.files(flat, clicks)[0]), out)
    expected = column(out, "embeddings")
    project.change(**BY_KIND)
    project.change(**BY_SLATE, clicks={"key": ["shown_as", "item_id"]})
    export_samples(
        project.config, None, write_lines(project.folder / "e.jsonl", in_one_log(as_slates(flat), clicks)), out
    )
    assert np.array_equal(column(out, "embeddings"), expected)
    assert column(out, "position").tolist() == [1, 2, 3, 4] * (len(flat) // 4)


def test_a_wrong_field_version_or_value_is_named(project, loop):
    path, out = project.folder / "rows.csv", project.folder / "out.parquet"
    path.write_text("user_id,item_id,segment,category,tags,price\n1,1,1,1,1,2\n1,1,1,1,1,cheap\n")
    with pytest.raises(UserError, match="did you mean 'item_id'"):
        export_ids(project.config, None, str(path), "itemid", out)
    with pytest.raises(UserError, match="no version 7"):
        export_ids(project.config, 7, str(path), "item_id", out)
    with pytest.raises(UserError, match="row 2: price is not a number"):
        export_samples(project.config, None, str(path), out)
    assert not out.exists()


def test_fnn_starts_from_a_saved_fm(project, loop):
    project.change(model={"name": "fnn", "start_from": "state"}, state="fnn-state")
    started = Loop(project.config).learner.model
    assert started.network.pretrain_rows == 0
    assert np.array_equal(started.export()["rows"]["embedding"], loop.live.model.export()["rows"]["embedding"])
    project.change(model={"dim": 4})
    with pytest.raises(UserError, match="embeddings of 16 values, not 4"):
        Loop(project.config)

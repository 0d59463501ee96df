"""What a release has stored must open in every later one. Never rewrite a fixture: add one for a new format."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from streamer.alarms import Alarms
from streamer.config.file import load_config
from streamer.decoding.encoder import Encoder
from streamer.errors import UserError
from streamer.intake.stretch import Stretch
from streamer.intake.timeline import Timeline
from streamer.loop import Loop
from streamer.metrics import sigmoid
from streamer.serving.subscriber import load_version
from streamer.state import archive
from streamer.state.fitting import require_fit
from streamer.state.snapshots import load_snapshot, save_snapshot
from streamer.state.store import Store
from streamer.state.versions import Versions
from tests.support.project import counts_of


@pytest.fixture(params=range(1, archive.FORMAT + 1))
def stored(request):
    folder = Path(__file__).parents[2] / "fixtures" / f"format-{request.param}"
    return load_config(folder / "freshrank.yaml"), json.loads((folder / "expected.json").read_text())


def test_a_snapshot_opens_whole_and_training_goes_on(stored):
    config, expected = stored
    snapshot = load_snapshot(Store(config.state))
    require_fit(snapshot, config)
    loop, timeline = Loop(config, saved=snapshot["loop"]), Timeline(config, Alarms())
    timeline.restore(snapshot["intake"]["timeline"], keep_timers=False)
    assert loop.live.model.digest() == expected["summary"]["model_digest"]
    assert loop.summary()["served"] == pytest.approx(expected["summary"]["served"])
    assert len(loop.join) and len(timeline)

    rest, read = timeline.take_due(finished=config.streams), Counter(snapshot["intake"]["counts"])
    loop.advance(Stretch(*rest, timeline.until_ms, read, True, Alarms(), None))

    counts = counts_of(loop.summary())
    assert (counts["trained"], counts["positives"]) == (read["impressions"], read["clicks"])


def test_a_chain_of_versions_gives_the_scores_that_it_gave(stored):
    config, expected = stored
    manifest, live = load_version(Versions(Store(config.state)), None, torch.device("cpu"))
    columns = pa.RecordBatch.from_pylist(expected["impressions"])
    samples, _ = Encoder(live.schema.features, None, None).encode(columns, np.zeros(len(columns)))
    assert manifest.parent is not None
    assert live.model.digest() == expected["summary"]["model_digest"]
    assert sigmoid(live.score(samples)[1]) == pytest.approx(expected["scores"], abs=1e-6)


def test_a_snapshot_of_a_newer_format_is_refused_not_skipped(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    save_snapshot(store, {}, keep=3)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", archive.FORMAT + 1)
        save_snapshot(store, {}, keep=3)
    with pytest.raises(UserError, match="needs a newer freshrank"):
        load_snapshot(store)


def test_damage_anywhere_in_a_snapshot_is_noticed_and_never_means_a_fresh_start(tmp_path):
    store = Store(str(tmp_path))
    save_snapshot(store, {"numbers": np.arange(5), "name": "x"}, keep=3)
    (path,) = (tmp_path / "snapshots").iterdir()
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(UserError, match="no snapshot in"):
                load_snapshot(store)

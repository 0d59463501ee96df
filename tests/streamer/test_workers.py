"""Several workers under torchrun, against one."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

from models.group import Group
from models.hashing import mix_all
from models.packing import pack, unpack
from streamer.backtest.reading import read_files
from streamer.events import Events
from streamer.files.logs import open_logs
from streamer.loop import Loop
from streamer.state.resharding import reshard
from streamer.state.snapshots import complete_snapshots, load_snapshot, save_snapshot, snapshot_of
from streamer.state.store import Store
from tests.support.project import outcome, shop_logs
from tests.support.shapes import write_lines


def worker(rank, size, token=""):
    """One that talks to nobody."""
    group = Group()
    group.rank, group.size, group.token = rank, size, token
    return group


class Threads(Group):
    def __init__(self, rank, barrier, mail):
        self.rank, self.size, self._barrier, self._mail = rank, barrier.parties, barrier, mail

    def exchange(self, parts):
        self._mail[self.rank] = [unpack(pack(part)) for part in parts]
        self._barrier.wait()
        received = [self._mail[sender][self.rank] for sender in range(self.size)]
        self._barrier.wait()
        return received

    def numbers(self, *values):
        return np.array(self.gather(values))


@pytest.mark.timeout(60)
@pytest.mark.parametrize(("size", "block_rows"), [(2, 2000), (3, 100), (5, 3)])
def test_readers_that_pause_hand_out_every_event_once_and_in_the_same_stretches(project, monkeypatch, size, block_rows):
    monkeypatch.setattr("streamer.intake.timeline.READ_AHEAD_EVENTS", 50)
    monkeypatch.setattr("streamer.backtest.file_source.BLOCK_ROWS", block_rows)
    barrier, mail = threading.Barrier(size, timeout=30), {}
    monkeypatch.setattr("streamer.backtest.reading.join_readers", lambda rank: Threads(int(rank), barrier, mail))
    impressions, clicks = shop_logs(minutes=10, per_minute=min(20 * block_rows, 600))
    logs = open_logs(project.config, *project.files(impressions, clicks))

    def read(rank):
        (project.folder / rank).mkdir()
        return [leg.stretch for leg in read_files(project.config, logs, project.folder / rank, token=rank)]

    with ThreadPoolExecutor(size) as threads:
        by_worker = list(threads.map(read, map(str, range(size))))

    assert len({tuple(stretch.until_ms for stretch in own) for own in by_worker}) == 1
    for stream, log in (("impressions", impressions), ("clicks", clicks)):
        events = [Events.concat([getattr(stretch, stream) for stretch in own]) for own in by_worker]
        assert all(worker(rank, size).owns(own.key).all() for rank, own in enumerate(events))
        assert sorted(np.concatenate([own.due_ms for own in events])) == log["ts"].to_pylist()


def test_a_replay_by_three_workers_gives_the_predictions_of_one(project):
    """While a tick fits in one batch, both take the same steps. Some ticks leave a worker without rows."""
    project.change(
        features={"price": "scaled"},
        rates=["user_id", ["item_id", "tags"]],
        train={"batch_size": 4096},
        publish={"every": "30s"},
    )
    impressions, clicks = shop_logs(minutes=8)
    events = [*impressions[:1500].to_pylist(), *impressions[1500::100].to_pylist(), *[{"ts": "soon"}] * 5]
    files = project.files(write_lines(project.folder / "i.jsonl", events), clicks)
    varied = "--vary", "model.name=deepfm,wide_deep", "--vary", "join.labels=wait,eager"
    _, alone = project.replay(*files, *varied)
    arguments = "--impressions", files[0], "--clicks", files[1], "--out", project.folder / "shared", *varied

    subprocess.run(project.by_torchrun(3, "replay", *arguments), check=True)

    one, three = (json.loads((project.folder / out / "summary.json").read_text()) for out in ("out", "shared"))
    assert (three["counts"], three["versions"]) == (one["counts"], one["versions"])
    assert len((project.folder / "shared/rejects.jsonl").read_text().splitlines()) == 5
    shared, alone = pq.read_table(project.folder / "shared/predictions.parquet"), alone.sort_by("impression_id")
    assert shared["time"].to_pylist() == sorted(shared["time"].to_pylist())
    assert shared.sort_by("impression_id").select([0, 1, 2]) == alone.select([0, 1, 2])
    for name in alone.column_names[3:]:
        np.testing.assert_allclose(shared.sort_by("impression_id")[name], alone[name], atol=1e-4, err_msg=name)


def test_a_snapshot_that_is_split_and_put_together_goes_on_exactly(project):
    logs = open_logs(project.config, *project.files(*shop_logs(minutes=6)))
    *before, last = (leg.stretch for leg in read_files(project.config, logs, project.folder))
    loop, store = Loop(project.config), Store(project.config.state)
    for stretch in before:
        loop.advance(stretch)
    (intake,) = (stretch.checkpoint for stretch in before if stretch.checkpoint)
    save_snapshot(store, snapshot_of(project.config, intake, loop.state(), Group()), keep=2)

    parts = [reshard([load_snapshot(store)], worker(rank, 3)) for rank in range(3)]

    ids = [len(part["loop"]["models"]["learner"]["weights"]["keys"]) for part in parts]
    assert sum(ids) == len(loop.learner.model.table)
    assert min(ids) > sum(ids) / 4
    whole = reshard(parts, Group())
    assert whole["intake"]["counts"] == {name: count for name, count in intake["counts"].items() if count}
    assert len(whole["intake"]["timeline"]["queues"]["impressions"]["key"]) == len(last.impressions)
    again = Loop(project.config, saved=whole["loop"])
    for each in (loop, again):
        each.advance(last)
    assert outcome(again.final_summary()) == outcome(loop.final_summary())


def test_a_snapshot_counts_only_when_every_worker_of_one_start_has_written_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "streamer.state.snapshots.reshard", lambda parts, _: {"parts": [part["name"] for part in parts]}
    )
    store = Store(str(tmp_path))

    def save(number, rank, token="first"):
        save_snapshot(store, {"name": f"{number}/{rank}", "token": token}, 2, number, worker(rank, 2))

    save(1, 0), save(1, 1), save(2, 0), save(3, 0), save(4, 1), save(4, 0, token="second")
    assert complete_snapshots(store) == [(1, 2), (4, 2)]
    assert load_snapshot(store) == {"parts": ["1/0", "1/1"]}
    save(5, 0), save(5, 1)
    assert sorted(name[9:] for name in store.names("snapshots")) == [
        f"{number}.{rank}-of-2.safetensors" for number in (4, 5) for rank in (0, 1)
    ]


@pytest.mark.parametrize("size", [2, 3, 64])
def test_keys_are_shared_evenly_and_each_has_one_owner(size):
    keys = mix_all(0, np.arange(200_000))
    shares = worker(0, size).shares(keys)
    assert sorted(np.concatenate(shares).tolist()) == list(range(len(keys)))
    assert all(worker(rank, size).owns(keys[rows]).all() for rank, rows in enumerate(shares))
    assert min(map(len, shares)) > 0.93 * len(keys) / size


def test_what_is_packed_comes_back():
    arrays = [np.arange(6, dtype=np.uint16).reshape(2, 3)[:, ::2], np.array(1.5, np.float32), np.empty((0, 4), bool)]
    back = unpack(pack({"arrays": arrays, "text": "é", "none": None}))
    assert (back["text"], back["none"]) == ("é", None)
    for found, array in zip(back["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)

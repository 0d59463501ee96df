"""Resident memory: for each id, for each open impression of S1, and at the peak of a long replay.

python -m benchmarks.memory [--replay ROWS]
"""

import argparse
import ctypes
import json
import tempfile
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.commands import freshrank, watch
from benchmarks.workload import CONTEXT, START_MS
from models.hashing import mix_all
from models.samples import Samples
from streamer.events import Events
from streamer.training.join import Join
from streamer.training.model_pair import ModelPair
from tests.support.project import Project, config_of

S1_FIELDS = 25  # 17 features and 8 live rates
_STEP = 50_000


def resident() -> int:
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


def worst_bytes_each(add, most: int) -> int:
    """`add(start)` adds _STEP things. Arrays grow in leaps, so this is the worst over the second half."""
    add(0)
    before, each = resident(), []
    for start in range(_STEP, most, _STEP):
        add(start)
        each.append((resident() - before) / start)
    return round(max(each[len(each) // 2 :]))


def bytes_per_id() -> int:
    """The learner and the live version together."""
    pair = ModelPair(config_of(model={"name": "fm"}, rates=False, features={}), None)
    fields = len(pair.schema.fields)

    def add(start: int) -> None:
        keys = np.resize(mix_all(0, start + np.arange(_STEP)), (_STEP // fields + 1, fields))
        pair.learner.fit(Samples.from_matrix(keys), np.arange(len(keys)) % 9 == 0, START_MS)
        pair.promote(pair.learner.model.export_changes(), START_MS)

    return worst_bytes_each(add, 6_000_000)


def bytes_per_open_impression() -> int:
    join = Join(10**9, 0, Counter())

    def add(start: int) -> None:
        numbers = start + np.arange(_STEP)
        samples = Samples.from_matrix(np.ones((_STEP, S1_FIELDS), np.int64))
        events = Events.of(START_MS + numbers, mix_all(0, numbers), numbers, samples)
        join.advance(events, Events.empty(), START_MS + start + _STEP)

    return worst_bytes_each(add, 3_000_000)


def long_replay(rows: int, folder: Path) -> dict:
    """Shuffled rows like S1's, with two million users and no Feast."""
    context = ", ".join(f"'{name[:2]}-' || hash(n, '{name}') % {size} AS {name}" for name, size in CONTEXT.items())

    def zipf(name: str, ids: int) -> str:
        return f"pow({ids}, hash(n, '{name}') / pow(2, 64))::BIGINT AS {name}"

    events = f"""SELECT md5(n::VARCHAR) AS impression_id, {START_MS} + 10 * n AS ts, {zipf("user_id", 2_000_000)},
        {zipf("item_id", 200_000)}, {context} FROM (SELECT range * 1000003 % {rows} AS n FROM range({rows}))"""
    files = [str(folder / f"{stream}.parquet") for stream in ("impressions", "clicks")]
    duckdb.sql(events).to_parquet(files[0])
    clicked = duckdb.read_parquet(files[0]).filter("hash(impression_id) % 1000 < 10 + hash(item_id) % 80")
    clicked.project("impression_id, ts + 3000 AS ts").to_parquet(files[1])
    project = Project(folder, model={"layers": [128, 64]}, train={"batch_size": 1024})
    project.settings["features"] = dict.fromkeys(CONTEXT, "categorical")
    project.change()
    run = watch(freshrank("replay", project.path, "--impressions", files[0], "--clicks", files[1]), folder / "out")
    assert run.summary["counts"]["trained"] == pq.read_metadata(folder / "out/predictions.parquet").num_rows == rows
    return {"rows": rows, "seconds": round(run.seconds), "peak_mib": max(run.resident_mb)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replay", type=int, metavar="ROWS")
    if rows := parser.parse_args().replay:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(long_replay(rows, Path(scratch))))
    else:
        print(json.dumps({"id": bytes_per_id(), "open_impression": bytes_per_open_impression()}))

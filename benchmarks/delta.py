"""S7: from the end of a tick to a ranker that answers with the new version, as a delta and in full."""

import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.workload import START_MS
from models.hashing import mix_all
from models.samples import Samples
from streamer.kafka.clients import Kafka
from streamer.loop import Loop
from streamer.ranker import Ranker
from streamer.state.publisher import Publisher
from streamer.state.store import Store
from streamer.state.versions import Versions
from tests.support.project import config_of

IDS, CHANGED = 5_000_000, 50_000


def s7(folder: Path, address: str) -> dict:
    topic = f"bench-{uuid.uuid4().hex[:8]}"
    changes = {"kafka": {"bootstrap_servers": address}, "publish": {"topic": topic}, "model": {"layers": [256, 128]}}
    config = config_of(folder, **changes)
    loop, versions, keys = Loop(config), Versions(Store(config.state)), mix_all(0, np.arange(IDS))
    loop.learner.claim_rows(keys, START_MS)
    rng, seconds, sizes = np.random.default_rng(0), {True: [], False: []}, {}
    with closing(Publisher(config, versions, lambda: None)) as publisher, Ranker(config) as ranker:
        for number, full in enumerate([True, *[True, False, False, False] * 3], start=1):
            changed = rng.choice(keys, CHANGED, replace=False)
            samples = Samples.from_matrix(np.resize(changed, (CHANGED // 10, len(loop.schema.fields))))
            loop.learner.fit(samples, rng.random(len(samples)) < 0.05, START_MS)
            if full:
                publisher.start_new_chain()
            began = time.perf_counter()
            loop.time_ms = START_MS + number
            loop.promote(loop.learner.model.export_changes())
            publisher.offer(loop, caught_up=True)
            ranker.wait(number, timeout_s=120)
            assert ranker.rank({"user_id": 1}, [{"item_id": 2}])["version"] == number
            seconds[full].append(time.perf_counter() - began)
            publisher.finish(loop)
            sizes[full] = versions.manifest(number).bytes
        assert ranker.digest() == loop.live.model.digest()
    Kafka(config).delete_topics([topic])
    delta, full = float(np.median(seconds[False])), float(np.median(seconds[True][1:]))
    return {
        "ours": round(delta, 3),
        "peer": round(full, 3),
        "ratio": round(full / delta, 1),
        "unit": "s",
        "against": f"a full version, which is {sizes[True] / sizes[False]:.0f} times as large",
        "bytes": {"delta": sizes[False], "full": sizes[True]},
    }

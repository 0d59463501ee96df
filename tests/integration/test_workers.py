import subprocess

import numpy as np
import psutil

from streamer.ranker import Ranker
from tests.support.deployment import Running, minutes, wait_until


def test_a_killed_worker_and_a_change_from_two_workers_to_three_to_one_lose_nothing(deployment, real_broker, logs):
    deployment.change(train={"batch_size": 4096})  # a tick is one step, however many share it
    unbroken = deployment.train(*logs)
    deployment.send(*minutes(logs, 0, 6))
    arguments = "--set", "snapshot.every=200ms"
    deployment.daemons.append(two := Running(deployment, deployment.by_torchrun(2, "run", *arguments, restarts=1)))
    two.wait_for_minute(5)
    wait_until(lambda: len(list(deployment.folder.glob("state/snapshots/*"))) > 3)
    deployment.send(*minutes(logs, 6, 9))

    next(p for p in psutil.Process(two.process.pid).children() if p.environ().get("RANK") == "1").kill()

    two.wait_for_log("in 2 workers, resumed")
    for start, end in ((9, 11), (11, 12)):
        deployment.send(*minutes(logs, start, end))
        two.wait_for_minute(end - 1)
    two.process.terminate()
    two.process.wait(60)
    deployment.send(*minutes(logs, 12, 16))
    subprocess.run(deployment.by_torchrun(3, "run", "--once"), check=True)
    assert deployment.published_minute() == 15
    deployment.send(*minutes(logs, 16))
    summary = deployment.drain()

    assert summary["counts"] == unbroken.summary()["counts"]
    assert abs(summary["served"]["logloss"] - unbroken.summary()["served"]["logloss"]) < 1e-5
    deployment.assert_versions_only_rise()
    assert any(manifest["parent"] for manifest in deployment.read("publish"))
    with Ranker(deployment.config) as ranker:
        ranker.wait(timeout_s=30)
        assert ranker.digest() == summary["model_digest"]
        shown = ranker.score(logs[0][:300].to_pylist()).scores
    samples = next(stretch.impressions for stretch in deployment.stretches(*logs) if len(stretch.impressions))
    first = samples[np.argsort(samples.origin)[:300]].samples
    np.testing.assert_allclose(shown, 1 / (1 + np.exp(-unbroken.live.score(first)[1])), atol=1e-4)

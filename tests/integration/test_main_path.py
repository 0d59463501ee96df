import json
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from kafka import TopicPartition

from ops.feast_repo import create_repo
from ops.simulator import Shop
from streamer.metrics import sigmoid
from streamer.ranker import Ranker
from tests.support.deployment import ids_of_each_worker, minutes, wait_until
from tests.support.project import MINUTE, T0, counts_of, outcome

REPOSITORY = Path(__file__).parents[2]
RANK_IN_ANOTHER_PROCESS = """
import json, sys
from streamer.ranker import Ranker
with Ranker(sys.argv[1]) as ranker:
    ranker.wait(timeout_s=60)
    ranked = ranker.rank({"user_id": 712, "tab": 1}, [{"video_id": n} for n in range(50)], top=10)
    print(json.dumps({**ranked, "digest": ranker.digest()}))
"""


def succeed(done):
    assert done.returncode == 0, done.stderr
    return done


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.timeout(600)
def test_kuairand_through_kafka_feast_a_replay_and_a_ranker(deployment, real_broker, kuairand_dir):
    folder = deployment.folder
    subprocess.run([sys.executable, REPOSITORY / "examples/kuairand/prepare.py", kuairand_dir, folder], check=True)
    example = yaml.safe_load(deployment.path.read_text())
    deployment.settings = example
    deployment.change(
        kafka=real_broker.settings,
        train={"device": "cpu"},
        **{n: {"topic": t} for n, t in deployment.topics.items()},
    )
    files = "--impressions", "impressions.parquet", "--clicks", "clicks.parquet"

    succeed(deployment.cli("feed", *files))
    succeed(deployment.cli("run", "--drain", "--out", "daemon"))
    succeed(deployment.cli("replay", *files, "--out", "replay"))
    ranked = json.loads(subprocess.check_output([sys.executable, "-c", RANK_IN_ANOTHER_PROCESS, deployment.path]))

    summary, shown = summary_in(folder / "daemon"), pq.read_metadata(folder / "impressions.parquet").num_rows
    assert summary == summary_in(folder / "replay")
    assert counts_of(summary)["trained"] == shown
    if shown == 222_444:  # the sample that the figures in the docs are from
        assert counts_of(summary)["positives"] == 100_007
        assert summary["served"]["auc"] >= 0.727
        assert summary["served"]["ne"] <= 0.873
    assert summary["versions"]["held"] <= 0.05 * summary["versions"]["promoted"]
    assert (ranked["digest"], ranked["version"]) == (
        summary["model_digest"],
        deployment.read("publish")[-1]["version"],
    )
    scores = [item["score"] for item in ranked["items"]]
    assert scores == sorted(set(scores), reverse=True)
    assert len(scores) == 10

    deployment.change(state="shared", publish={"topic": deployment.topics["publish"] + "-shared"})
    subprocess.run(deployment.by_torchrun(2, "run", "--drain", "--out", folder / "two"), check=True)
    assert summary_in(folder / "two")["counts"] == summary["counts"]
    assert summary_in(folder / "two")["served"]["auc"] == pytest.approx(summary["served"]["auc"], abs=0.002)
    first, second = ids_of_each_worker(folder / "shared")
    assert first == pytest.approx(second, rel=0.05)


def test_feed_then_drain_equals_a_replay(deployment, logs, unbroken):
    impressions, clicks = deployment.files(*logs)
    succeed(deployment.cli("feed", "--impressions", impressions, "--clicks", clicks))
    assert outcome(deployment.drain()) == unbroken


def test_short_runs_add_up_to_an_unbroken_one(deployment, logs, unbroken):
    deployment.send(*minutes(logs, 0, 7))
    counts = deployment.once()["counts"]
    assert 0 < counts["trained"] < counts["impressions"] == len(minutes(logs, 0, 7)[0])
    deployment.send(*minutes(logs, 7, 12))
    deployment.drain()  # the windows that this closes are open again in the next run
    deployment.send(*minutes(logs, 12))
    assert outcome(deployment.drain()) == outcome(deployment.drain()) == unbroken
    assert len(deployment.read("publish")) == 3
    deployment.assert_versions_only_rise()


def test_a_ranker_follows_full_and_delta_versions_and_gives_the_scores_as_served(deployment, logs):
    create_repo(deployment.folder / "feast", Shop(users=300, items=60).feast_views())
    deployment.change(
        feast={"repo": "feast"}, features={"users:segment": "categorical", "items:category": "categorical"}
    )
    as_served = {}
    deployment.train(*logs, lambda shown, _: as_served.update(zip(shown.origin - 1, sigmoid(shown.logit), strict=True)))
    daemon, sent = deployment.start(), 0
    with Ranker(deployment.path) as ranker:
        for minute in range(6, 12):
            deployment.send(*minutes(logs, sent, sent := minute + 0.9))
            wait_until(lambda due_ms=T0 + minute * MINUTE: ranker.manifest and ranker.manifest.event_time_ms == due_ms)
            rows = np.flatnonzero((logs[0]["ts"].to_numpy() - T0) // MINUTE == minute)
            scores = ranker.score(logs[0].take(rows).to_pylist()).scores
            np.testing.assert_allclose(scores, [as_served[row] for row in rows], atol=1e-6)
        assert ranker.digest() == daemon.stop()["model_digest"]
    manifests = deployment.read("publish")
    assert manifests[0]["parent"] is None
    assert any(manifest["parent"] for manifest in manifests)


def test_snapshots_are_periodic_and_sigterm_makes_a_last_one(deployment, logs, unbroken):
    deployment.send(*minutes(logs, 0, 10))
    daemon = deployment.start("--set", "snapshot.every=200ms")
    daemon.wait_for_minute(8)
    wait_until((deployment.folder / "state/snapshots/0000000005.safetensors").exists)
    read = daemon.stop()["counts"]["impressions"]
    assert len(list((deployment.folder / "state/snapshots").iterdir())) == 3
    with closing(deployment.kafka.consumer(group_id=deployment.kafka.group)) as monitor:
        committed = [monitor.committed(TopicPartition(deployment.topics["impressions"], n)) for n in range(4)]
    assert sum(committed) == read == len(minutes(logs, 0, 10)[0])
    deployment.send(*minutes(logs, 10))
    assert outcome(deployment.drain()) == unbroken


def test_bad_messages_go_to_the_rejects_topic_and_change_nothing(deployment, logs, unbroken):
    first = logs[0].slice(0, 1).to_pylist()[0]
    bad = [b"{oops", b"", None, b"[]", b"\xff", json.dumps({**first, "ts": 4e12}).encode()]
    deployment.send(bad, [b"7"])
    # Spelt otherwise, the good ones are the same events.
    respelt = [
        {**e, "user_id": str(e["user_id"]), "extra": [None]} if n % 2 else e for n, e in enumerate(logs[0].to_pylist())
    ]
    deployment.send([json.dumps(respelt[0], indent=2).encode(), *respelt[1:]], logs[1])

    summary = deployment.drain()

    assert summary["model_digest"] == unbroken[1]
    assert (counts_of(summary)["rejected_impressions"], counts_of(summary)["rejected_clicks"]) == (6, 1)
    rejects = {(r["topic"], r["partition"], r["offset"]): r for r in deployment.read("rejects")}
    assert set(rejects) == {
        (deployment.topics["clicks"], 0, 0),
        *((deployment.topics["impressions"], 0, n) for n in range(6)),
    }
    assert {"reason": "the message is not valid JSON", "message": "{oops"}.items() <= rejects[
        deployment.topics["impressions"], 0, 0
    ].items()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("join.windw=1m", "did you mean 'window'?"),
        ("clicks.topic=no-such-topic", "has no topic 'no-such-topic'"),
        (
            "features.devise=categorical",
            "'devise' is in none of the first 601 impressions; did you mean 'device'?",
        ),
        ("impressions.time=price", "601 of the first 601 impressions are rejected: price is"),
        ("features.shops:size=numeric", "no view named 'shops'"),
    ],
)
def test_a_wrong_config_gets_one_line_and_leaves_no_state(deployment, real_broker, logs, override, message):
    deployment.send(*minutes(logs, 0, 2))
    if "shops" in override:
        create_repo(deployment.folder / "feast", Shop(users=3, items=3).feast_views())
        deployment.change(feast={"repo": "feast"})
    assert message in deployment.refusal("run", "--set", override)
    assert not (deployment.folder / "state/snapshots").exists()


def test_an_unreachable_broker_gets_one_line(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        project.change(kafka={"bootstrap_servers": address}, impressions={"topic": "i"}, clicks={"topic": "c"})
        assert f"cannot connect to the Kafka broker {address}" in project.refusal("run")


@pytest.mark.parametrize("embedded", [True, False])
def test_the_demo_shows_the_fresh_model_ahead(broker, tmp_path, embedded):
    if not (embedded or broker.is_real):
        pytest.skip("there is no other broker than the embedded one")
    (tmp_path / "models.py").write_text("raise SystemExit('the wrong models')")
    command = [sys.executable, "-m", "ops", "demo", "--seconds=0", *([] if embedded else ["--kafka", broker.address])]
    done = succeed(subprocess.run(command, capture_output=True, text=True, cwd=tmp_path))
    assert "INFO" not in done.stderr
    fresh, frozen = (float(word) for word in done.stdout.splitlines()[-1].split() if word.startswith("0."))
    assert fresh > frozen + 0.05

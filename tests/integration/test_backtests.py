import json

import pyarrow.compute as pc
import pytest
import yaml

from ops.cli import main
from streamer.feed import feed
from streamer.units import format_time
from tests.support.deployment import minutes
from tests.support.project import MINUTE, T0, Project, counts_of, outcome
from tests.support.shapes import BY_KIND, BY_SLATE, as_slates, in_one_log, slate_logs, write_lines


def summary_of(project):
    return json.loads((project.folder / "out/summary.json").read_text())


def test_a_span_of_the_topics_replays_as_the_files_do_and_touches_nothing(deployment, real_broker, logs):
    deployment.send(*logs)
    span = "--from", format_time(T0 + 3 * MINUTE), "--to", format_time(T0 + 12 * MINUTE)
    from_topics, summary = deployment.replay(None, None, *span), summary_of(deployment)
    assert counts_of(summary)["trained"] == len(minutes(logs, 3, 12)[0])
    assert deployment.replay(*logs, *span)[1] == from_topics[1]
    assert summary_of(deployment) == summary
    assert not (deployment.folder / "state").exists()


@pytest.mark.parametrize("topics_from", [0, 9.5])
def test_a_daemon_goes_on_from_a_replay_as_if_unbroken(deployment, real_broker, logs, unbroken, topics_from):
    """The topics hold all that the files do, or begin where those end."""
    deployment.replay(*minutes(logs, 0, 9.5), "--save-state", deployment.folder / "state")
    deployment.send(*minutes(logs, topics_from, 10))
    deployment.once()
    deployment.send(*minutes(logs, 10))
    assert outcome(deployment.drain()) == unbroken
    with pytest.raises(SystemExit, match="holds a state already"):
        deployment.replay(*logs, "--save-state", deployment.folder / "state")


def test_slates_and_clicks_on_one_topic(deployment, real_broker, tmp_path_factory):
    flat, clicks = slate_logs()
    expected = outcome(Project(tmp_path_factory.mktemp("flat"), join=BY_SLATE["join"]).backtest(flat, clicks))
    topic = deployment.topics["impressions"]
    deployment.change(**BY_KIND)
    deployment.change(**BY_SLATE, clicks={"topic": topic, "key": ["shown_as", "item_id"]})
    feed(deployment.config, write_lines(deployment.folder / "e.jsonl", in_one_log(as_slates(flat), clicks)), None)
    assert len(deployment.read("impressions")) == len(flat) / 4 + len(clicks)
    deployment.send([b'{"kind": "purchase"}', b"{oops"])

    counts, digest = outcome(deployment.drain())

    assert (counts, digest) == (expected[0] | {"impressions": len(flat) + 1, "rejected_impressions": 1}, expected[1])
    guessed = deployment.folder / "guessed.yaml"
    main(["init", "--kafka", real_broker.address, "--impressions", topic, "--out", str(guessed)])
    assert yaml.safe_load(guessed.read_text())["clicks"]["topic"] == topic
    deployment.path = guessed
    assert pc.sum(deployment.replay(None, None)[1]["label"]).as_py() == len(clicks)

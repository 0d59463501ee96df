"""Rollback, changes of config, and subscribers."""

import json
import threading
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from kafka.errors import KafkaTimeoutError

from streamer.alarms import Alarms
from streamer.errors import UserError
from streamer.kafka.clients import send_json
from streamer.loop import Loop
from streamer.metrics import sigmoid
from streamer.ranker import Ranker
from streamer.serving.request import Request
from streamer.serving.request_encoder import RequestEncoder
from streamer.serving.subscriber import load_version
from streamer.state.publisher import Publisher
from tests.support.deployment import minutes, wait_until
from tests.support.project import shop_logs
from tests.support.stretches import by_minute


class Trainer:
    """The loop and the publisher in this process, a version at a time."""

    def __init__(self, deployment, logs):
        self.loop, self.digests = Loop(deployment.config), {}
        self.publisher = Publisher(deployment.config, deployment.versions, lambda: None)
        self._versions, self._stretches = deployment.versions, by_minute(deployment.stretches(*logs))

    def publish(self, count=1):
        for _ in range(count):
            promoted = self.loop.gate.promoted
            while self.loop.gate.promoted == promoted:
                self.loop.advance(next(self._stretches))
            self.publisher.finish(self.loop)
            self.digests[self._versions.numbers()[-1]] = self.loop.live.model.digest()
        return self._versions.numbers()[-1]


@pytest.fixture
def trainer(deployment):
    # Few of many ids change in each minute, so that chains of deltas grow long.
    deployment.change(model={"name": "fm"}, publish={"keep": 3})
    trainer = Trainer(deployment, shop_logs(minutes=120, per_minute=200, users=10**5))
    yield trainer
    trainer.publisher.close()


def assert_follows(ranker, trainer, number):
    ranker.wait(number, timeout_s=30)
    assert ranker.digest() == trainer.digests[number]


def test_a_subscriber_that_starts_late_or_misses_deltas_catches_up(deployment, trainer, monkeypatch):
    trainer.publish(8)
    with Ranker(deployment.config) as ranker:
        assert_follows(ranker, trainer, 8)
        with monkeypatch.context() as patch:
            patch.setattr("streamer.kafka.version_topic.VersionTopic.announce", lambda *_: None)
            trainer.publish(3)
        assert_follows(ranker, trainer, trainer.publish())
    assert [manifest["version"] for manifest in deployment.read("publish")] == [*range(1, 9), 12]


@pytest.mark.parametrize(("arrived", "given_up"), [(True, False), (True, True), (False, True)])
def test_a_manifest_whose_sending_timed_out_is_on_the_topic_once(deployment, trainer, monkeypatch, arrived, given_up):
    def time_out_once(*arguments, **options):
        monkeypatch.undo()
        if arrived:
            send_json(*arguments, **options).get(30)
        return Mock(get=Mock(side_effect=[KafkaTimeoutError("no answer"), None]), failed=lambda: given_up)

    trainer.publish()
    monkeypatch.setattr("streamer.kafka.version_topic.send_json", time_out_once)
    trainer.publish(2)
    assert [manifest["version"] for manifest in deployment.read("publish")] == [1, 2, 3]
    assert trainer.publisher.alarms.raised == {"publishing_fails"}


def test_an_empty_delta_and_evicted_ids(deployment, trainer):
    trainer.publish(6)
    events = shop_logs(minutes=1, users=10**5)[0].to_pylist()
    with Ranker(deployment.config) as ranker:
        assert_follows(ranker, trainer, 6)
        before, loop = ranker.score(events).scores, trainer.loop
        for evicted in (0, 500):
            loop.live.model.table.remove(loop.live.model.table.flat("key")[:evicted].copy())
            loop.live_as_of = loop.live_as_of[0] + 1, loop.live_as_of[1]
            trainer.publisher.finish(loop)
            manifest = deployment.versions.manifest(ranker.wait(deployment.versions.numbers()[-1], timeout_s=30))
            weights = deployment.versions.weights(manifest)
            assert (len(weights["keys"]), len(weights["removed"])) == (0, evicted)
            assert ranker.digest() == loop.live.model.digest()
            assert np.array_equal(ranker.score(events).scores, before) == (not evicted)


def test_a_bad_checksum_leaves_the_old_version_serving_until_a_good_one_comes(deployment, trainer, caplog):
    trainer.publish(6)
    with Ranker(deployment.config) as ranker:
        assert_follows(ranker, trainer, 6)
        with pytest.MonkeyPatch.context() as patch:
            sums = iter(["0" * 64])
            patch.setattr("streamer.state.versions._sha256", lambda _: next(sums, "1" * 64))
            trainer.publish()
        wait_until(lambda: "version 7 is corrupt" in caplog.text)
        assert_follows(ranker, trainer, 6)
        with Ranker(deployment.config) as newcomer:
            assert_follows(newcomer, trainer, 6)
        while deployment.versions.manifest(number := trainer.publish()).parent:
            assert ranker.version == 6
        assert_follows(ranker, trainer, number)


def test_a_manifest_cannot_point_a_subscriber_elsewhere(deployment, trainer):
    trainer.publish()
    path = deployment.folder / "state/versions/0000000001.json"
    forged = {**json.loads(path.read_text()), "location": str(deployment.path)}
    path.write_text(json.dumps(forged))
    for message in (b"junk", json.dumps({**forged, "version": 99}).encode()):
        deployment.producer.send(deployment.topics["publish"], message, partition=0).get(30)
    with Ranker(deployment.config) as ranker:
        assert_follows(ranker, trainer, 1)


def test_versions_swap_under_load_and_no_answer_mixes_two(deployment, trainer):
    events, answers, done = shop_logs(minutes=1, per_minute=50)[0].to_pylist(), [], threading.Event()
    trainer.publish()
    with Ranker(deployment.config) as ranker:
        ranker.wait(timeout_s=30)
        encoder, expected = RequestEncoder(trainer.loop.schema.features, None, Alarms()), {}
        samples = encoder.encode([Request({}, events)], 1).samples
        clients = [
            threading.Thread(target=lambda: answers.extend(iter(lambda: done.is_set() or ranker.score(events), True)))
            for _ in range(2)
        ]
        for client in clients:
            client.start()
        for number in range(1, 8):
            expected[number] = sigmoid(trainer.loop.live.score(samples)[1])
            wait_until(lambda number=number: answers and answers[-1].version == number)
            trainer.publish()
        expected[8] = sigmoid(trainer.loop.live.score(samples)[1])
        done.set()
        for client in clients:
            client.join()
    assert all(np.array_equal(scores, expected[version]) for version, scores in answers)


def test_retention_keeps_the_newest_the_pinned_and_all_that_they_build_on(deployment, trainer):
    trainer.publish(7)
    versions = deployment.versions
    versions.pin(6)
    for _ in range(40):
        newest = trainer.publish()
        needed = {
            manifest.version for number in (6, *range(newest - 2, newest + 1)) for manifest in versions.chain(number)
        }
        assert set(versions.numbers()) == needed
    assert len(list((deployment.folder / "state/versions").iterdir())) == 2 * len(needed) < 2 * newest


def test_rollback_moves_every_server_with_the_daemon_down(deployment, trainer):
    trainer.publish(3)
    with Ranker(deployment.config) as ranker:
        assert_follows(ranker, trainer, 3)
        assert "no version 9" in deployment.refusal("rollback", 9)
        assert deployment.cli("rollback", 2).returncode == 0
        assert_follows(ranker, trainer, 2)
        trainer.publish(2)
        with Ranker(deployment.config) as newcomer:
            assert newcomer.wait(timeout_s=30) == ranker.version == 2
        (pinned,) = (line for line in deployment.cli("versions").stdout.splitlines() if "pinned" in line)
        assert pinned.split()[1] == "2"
        assert deployment.cli("rollback", "--release").returncode == 0
        assert_follows(ranker, trainer, 5)


def test_held_candidates_are_listed_with_their_reasons(deployment, trainer):
    trainer.publish(3)
    trainer.loop.learner.model.dense["linear.bias"].fill_(float("nan"))
    trainer.publish()
    assert "held: it has a value that is not finite" in deployment.cli("versions").stdout


def test_reset_learner_restarts_training_from_a_version_once(deployment, logs):
    deployment.send(*minutes(logs, 0, 5))
    early = deployment.once()["model_digest"]
    deployment.send(*minutes(logs, 5, 10))
    assert deployment.once()["model_digest"] != early
    assert deployment.cli("rollback", 1, "--reset-learner", "--release").returncode == 0
    assert deployment.once()["model_digest"] == early
    with Ranker(deployment.config) as ranker:
        assert (ranker.wait(3, timeout_s=30), ranker.digest()) == (3, early)
    deployment.send(*minutes(logs, 10))
    later = deployment.once()["model_digest"]
    assert deployment.once()["model_digest"] == later != early


@pytest.mark.parametrize("change", ["add", "remove"])
def test_a_change_of_features_keeps_what_was_learned(deployment, logs, change):
    deployment.send(*minutes(logs, 0, 10))
    deployment.once()
    with Ranker(deployment.config) as ranker:
        ranker.wait(1, timeout_s=30)
        features = deployment.settings["features"]
        deployment.settings = {**deployment.settings, "features": {}}
        deployment.change(
            features={**features, "device": "categorical"}
            if change == "add"
            else {n: k for n, k in features.items() if n != "price"}
        )
        deployment.once()
        assert deployment.versions.numbers() == [1]  # nothing has passed the gate yet

        deployment.send(*minutes(logs, 10, 11))
        deployment.once()
        ranker.wait(2, timeout_s=30)
        assert ranker.manifest.model_schema.features == deployment.config.kinds
        assert ranker.score(logs[0][:5].to_pylist()).version == 2
    old, new = (load_version(deployment.versions, number, torch.device("cpu")).live.model for number in (1, 2))
    kept = new.export_keys(old.export()["keys"])["rows"]["embedding"]
    assert np.corrcoef(old.export()["rows"]["embedding"].ravel(), kept.ravel())[0, 1] > 0.9


def test_any_other_change_is_refused_by_name_with_the_state_untouched(deployment, logs):
    deployment.send(*minutes(logs, 0, 5))
    deployment.once()
    fitting = deployment.settings

    def files():
        return {path: path.read_bytes() for path in (deployment.folder / "state").rglob("*") if path.is_file()}

    before = files()
    for section, key, value in [
        ("model", "dim", 8),
        ("model", "name", "fm"),
        ("model", "use_fm", False),
        ("join", "window", "2m"),
        ("features", "price", "scaled"),
        ("clicks", "topic", "other"),
    ]:
        deployment.settings = fitting
        deployment.change(**{section: {key: value}})
        with pytest.raises(UserError, match=rf"{section}\.{key} is .* but the snapshot was made with"):
            deployment.once()
    assert files() == before

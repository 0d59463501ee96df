"""One deployment on the real things: Kafka with TLS and SASL, Feast with Redis and a feature service, and S3.

The tests share it, and the last one stops it.
"""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest
import torch
from feast import FeatureService
from prometheus_client.parser import text_string_to_metric_families

from ops.check_events import check_events
from ops.cli import main
from ops.feast_repo import create_repo
from ops.simulator import Shop
from streamer.alarms import Alarms
from streamer.config.file import load_config
from streamer.decoding.ids import hash_ids
from streamer.errors import UserError
from streamer.kafka.clients import Kafka
from streamer.metrics import sigmoid
from streamer.serving.request import Request
from streamer.serving.request_encoder import RequestEncoder
from streamer.serving.subscriber import load_version
from streamer.state.ownership import own
from streamer.state.snapshots import load_snapshot
from streamer.state.store import Store
from streamer.state.versions import Versions
from tests.support import services
from tests.support.broker import SASL_PASSWORD, free_port
from tests.support.deployment import Deployment, minutes, wait_until
from tests.support.project import MINUTE, T0, shop_logs

SECRETS = {
    "KAFKA_LOGIN": SASL_PASSWORD,
    "REDIS_PASSWORD": services.REDIS_PASSWORD,
    "S3_ID": services.S3_KEY,
    "S3_LOGIN": services.S3_SECRET,
    "API": "api-token-90c2",
}
SHIFT, END = 12, 40  # minutes
LOGS = shop_logs(minutes=END, per_minute=300, shift_ms=T0 + SHIFT * MINUTE)
CANDIDATES = {"context": {"user_id": 1}, "items": [{"item_id": n} for n in range(60)]}


class Site(Deployment):
    def open(self, stack, broker):
        self.redis_port = free_port()
        self.start_redis = lambda: stack.enter_context(
            services.redis(
                self.folder, self.redis_port, "--requirepass", services.REDIS_PASSWORD, "--appendonly", "yes"
            )
        )
        self.redis = self.start_redis()
        endpoint = stack.enter_context(services.seaweedfs(self.folder))
        online = {"type": "redis", "connection_string": f"127.0.0.1:{self.redis_port},password=${{REDIS_PASSWORD}}"}
        feast = create_repo(self.folder / "feast", Shop(users=300, items=60).feast_views(), online_store=online)
        feast.apply([FeatureService(name="shop", features=feast.list_feature_views())])
        self.change(
            kafka={**broker.secure_settings, "sasl_plain_password": "${KAFKA_LOGIN}"},
            feast={"repo": "feast", "service": "shop", "cache": "0"},
            features={"users:segment": "categorical", "items:category": "categorical"},
            state="s3://models/state",
            state_options={"endpoint_url": endpoint, "key": "${S3_ID}", "secret": "${S3_LOGIN}"},
            serve={"token": "${API}", "feast_deadline": "2s"},
            monitor={"token": "${API}"},
            snapshot={"every": "1s", "keep": 20},
        )
        self.daemon = self.start("--log-format", "json")
        self.server = self.spawn(self.command("serve"))
        self.store, self.minute = Store.of(self.config), 0
        headers = {"Authorization": f"Bearer {SECRETS['API']}"}
        self.http, self.monitor = (
            stack.enter_context(httpx.Client(base_url=process.url, headers=headers, timeout=60, trust_env=False))
            for process in (self.server, self.daemon)
        )
        self.ready_at_first = self.http.get("/readyz").status_code, self.http.post("/rank", json=CANDIDATES).status_code
        self.go_on(5)

    def send_minutes(self, count):
        self.send(*minutes(LOGS, self.minute and self.minute + 0.9, self.minute + count + 0.9))
        self.minute += count

    def go_on(self, count):
        """Send events, and wait until the server has the version that was live at the start of the last minute."""
        self.send_minutes(count)
        self.wait_for_server()

    def wait_for_server(self):
        def as_of_ms():
            number = self.http.get("/readyz").json()["version"]
            return number and self.store.read_json(f"versions/{number:010d}.json")["event_time_ms"]

        def promoted_ms():
            held = {hold["event_time_ms"] for hold in Versions(self.store).holds()}
            return max({T0 + minute * MINUTE for minute in range(self.minute + 1)} - held)

        self.daemon._wait(lambda: as_of_ms() == promoted_ms())

    def rank(self, request):
        return self.http.post("/rank", json=request).raise_for_status().json()


@pytest.fixture(scope="module")
def site(secure_broker, tmp_path_factory):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in SECRETS.items():
            patch.setenv(name, value)
        site = stack.enter_context(closing(Site(tmp_path_factory.mktemp("site"), secure_broker)))
        site.open(stack, secure_broker)
        yield site


def scores_of(answer):
    return np.array([item["score"] for item in sorted(answer["items"], key=lambda item: item["index"])])


def metrics_of(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def check(site, capsys, *overrides):
    """Its lines, by subject."""
    with ExitStack() as stack:
        if overrides:
            stack.enter_context(pytest.raises(SystemExit, match="checks failed"))
        main(["check", str(site.path), *(f"--set={override}" for override in overrides)])
    return {line.split()[1]: " ".join(line.split()) for line in capsys.readouterr().out.splitlines()}


def test_the_server_is_not_ready_before_a_first_version(site):
    assert site.ready_at_first == (503, 503)
    assert site.http.get("/readyz").status_code == site.monitor.get("/readyz").status_code == 200


def test_a_served_score_is_the_daemons_score_as_served(site):
    site.go_on(1)
    shown = minutes(LOGS, site.minute, site.minute + 0.5)[0]
    served = scores_of(site.rank({"items": shown.to_pylist()}))
    site.go_on(1)

    # Those impressions are now waiting in the daemon for their clicks, with the scores that it gave them.
    def waiting():
        join = load_snapshot(site.store)["loop"]["join"]["open"]
        logits = dict(zip(join["key"].tolist(), join["logit"].tolist(), strict=True))
        return [logits[key] for key in hash_ids(shown["impression_id"].combine_chunks()).tolist() if key in logits]

    wait_until(lambda: len(waiting()) == len(shown))
    np.testing.assert_allclose(served, sigmoid(np.array(waiting())), atol=1e-6)
    assert served.std() > 0.01


def test_events_change_the_ranking_and_no_request_fails_or_mixes_two_versions(site):
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            answers.append(site.rank(CANDIDATES))

    site.go_on(SHIFT - site.minute)
    before = site.rank(CANDIDATES)
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for _ in range(4):
                site.go_on(6)
        finally:
            done.set()
        for client in clients:
            client.result()
    after = site.rank(CANDIDATES)

    def agreement(answer, start, end):
        """With the click rates of the most shown items in those minutes."""
        shown, clicks = minutes(LOGS, start, end)[0], set(LOGS[1]["impression_id"].to_pylist())
        items, clicked = shown["item_id"].to_numpy(), [key in clicks for key in shown["impression_id"].to_pylist()]
        return np.corrcoef(scores_of(answer)[:20], (np.bincount(items, clicked) / np.bincount(items))[:20])[0, 1]

    assert agreement(after, SHIFT, END) > agreement(before, SHIFT, END) + 0.2
    assert [item["index"] for item in after["items"][:5]] != [item["index"] for item in before["items"][:5]]
    config, versions = site.config, site.versions
    samples = RequestEncoder(config.kinds, config.feast, Alarms()).encode([Request(**CANDIDATES)], 60).samples
    live = {n: load_version(versions, n, torch.device("cpu")).live for n in {answer["version"] for answer in answers}}
    expected = {number: sigmoid(model.score(samples)[1]) for number, model in live.items()}
    assert len(expected) >= 4
    for answer in answers:
        np.testing.assert_allclose(scores_of(answer), expected[answer["version"]], atol=1e-6)


def test_the_metrics_agree_with_the_events(site):
    sent = len(minutes(LOGS, 0, site.minute + 0.9)[0])
    wait_until(lambda: metrics_of(site.monitor)["freshrank_events_total", "impressions"] == sent)
    version = site.rank(CANDIDATES)["version"]
    wait_until(lambda: metrics_of(site.monitor)["freshrank_version",] == version)
    daemon, server = metrics_of(site.monitor), metrics_of(site.http)
    assert server["freshrank_version",] == version
    assert 360 < server["freshrank_ids",] <= daemon["freshrank_ids",]
    trained = daemon["freshrank_events_total", "trained"]
    assert trained + daemon["freshrank_open_impressions",] <= sent
    loss = daemon["freshrank_served_log_loss_total",] / trained
    assert loss == pytest.approx(daemon["freshrank_served_quality", "logloss"])
    assert daemon["freshrank_lag_seconds",] <= server["freshrank_version_age_seconds",]
    assert sum(value for key, value in daemon.items() if key[0] == "freshrank_partition_holds_time") == 1
    assert daemon["freshrank_feast_entities_total", "users"] > daemon["freshrank_feast_absent_entities_total", "users"]
    assert httpx.get(f"{site.daemon.url}/metrics", trust_env=False).status_code == 401


def test_check_passes_and_then_names_what_is_wrong(site, capsys):
    assert all(line.startswith("ok") for line in check(site, capsys).values())
    lines = check(
        site,
        capsys,
        "features.devise=categorical",
        "state_options.secret=wrong-one",
        "serve.token=",
        "serve.host=0.0.0.0",
    )
    assert "did you mean 'device'?" in lines["impressions"]
    assert lines["store"].startswith("FAILED store cannot write")
    assert "serve.token must be set" in lines["ports"]
    lines = check(site, capsys, "clicks.topic=no-such-topic", "model.dim=8", "features.users:age=numeric")
    assert "there is no topic 'no-such-topic'" in lines["topics"]
    assert "but the snapshot was made with" in lines["store"]
    assert "has no feature 'age'" in lines["feast"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_or_certificate_is_named(site, mechanism):
    def connect(*overrides):
        settings = f"kafka.sasl_mechanism={mechanism}", "kafka.bootstrap_timeout_ms=1500", *overrides
        Kafka(load_config(site.path, settings, training=False)).consumer().close()

    connect("kafka.bootstrap_timeout_ms=30000")
    with pytest.raises(UserError, match=r"(?i)authentication"):
        connect("kafka.sasl_plain_password=wrong-one")
    with pytest.raises(UserError, match="certificate"):
        connect("kafka.ssl_cafile=")


def test_librdkafka_logs_in_with_the_same_settings(site):
    found = {line.subject: line for line in check_events(load_config(site.path, ["kafka.client=librdkafka"]))}
    assert found["impressions"].verdict == found["join"].verdict == "ok"


def test_a_second_daemon_cannot_take_the_bucket(site):
    with pytest.raises(UserError, match="another freshrank daemon"), own(site.store):
        pass


def test_while_redis_hangs_or_is_down_the_server_answers_and_the_daemon_waits(site):
    whole = site.rank(CANDIDATES)
    assert "missing_features" not in whole
    site.redis.send_signal(signal.SIGSTOP)
    for _ in range(3):
        assert site.rank(CANDIDATES)["missing_features"] == ["items:category", "users:segment"]
    site.redis.send_signal(signal.SIGCONT)
    wait_until(lambda: site.rank(CANDIDATES) == whole)

    site.redis.terminate()
    site.redis.wait()
    partial = site.rank(CANDIDATES)
    assert partial["missing_features"]
    assert not np.allclose(scores_of(partial), scores_of(whole))
    assert metrics_of(site.http)["freshrank_alarm", "feast_down"] == 1
    site.send_minutes(1)
    wait_until(lambda: metrics_of(site.monitor)["freshrank_alarm", "feast_down"] == 1)
    assert [site.monitor.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]

    site.start_redis()
    site.wait_for_server()
    assert site.monitor.get("/readyz").json() == {"status": "ok", "alarms": []}
    wait_until(lambda: "missing_features" not in site.rank(CANDIDATES))


def test_both_stop_cleanly_and_no_secret_is_anywhere(site):
    shown = [client.get("/metrics").text for client in (site.http, site.monitor)]
    summary = site.daemon.stop()
    site.server.process.terminate()
    assert site.server.process.wait(30) == 0

    entries = [json.loads(line) for line in site.daemon.log.splitlines()]
    assert entries[-1]["counts"] == summary["counts"]
    assert {entry["version"] for entry in entries if "version" in entry} == set(site.versions.numbers())
    config = site.config
    shown += [site.daemon.log, site.server.log, json.dumps([summary, site.read("publish")])]
    shown += [repr(config), config.model_dump_json()]
    for folder, suffix in (("snapshots", ".safetensors"), ("versions", ".safetensors"), ("versions", ".json")):
        with site.store.reading(f"{folder}/{site.store.numbers(folder, suffix)[-1]:010d}{suffix}") as path:
            shown.append(path.read_text("latin-1"))
    assert [secret for secret in SECRETS.values() if secret in "".join(shown)] == []

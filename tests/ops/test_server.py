"""The server on a real socket, in this process. Kafka is down all the while."""

import json
import random
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from ops.monitor import monitor
from ops.prometheus import process_metrics
from ops.server import server_app
from ops.web import http_server, listen, url_of
from streamer.config.file import load_config
from streamer.config.listeners import MonitorConfig, ServeConfig
from streamer.errors import UserError
from streamer.ranker import Ranker
from streamer.serving.request import Request
from tests.support.broker import free_port
from tests.support.deployment import wait_until
from tests.support.project import Project, shop_logs
from tests.support.shapes import BY_SLATE, as_slates, slate_logs, write_lines
from tests.support.stored import store_version

GOOD = {"context": {"user_id": 1}, "items": [{"item_id": n, "price": 3, "tags": [n]} for n in range(5)]}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    kafka = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "bootstrap_timeout_ms": 100}
    project = Project(tmp_path_factory.mktemp("server"), kafka=kafka, serve={"port": 0})
    store_version(project, project.train(*shop_logs(minutes=5)))
    return project


@pytest.fixture(scope="module")
def ranker(project):
    with Ranker(project.path) as ranker:
        ranker.wait(timeout_s=60)
        yield ranker


@contextmanager
def client_of(ranker, config):
    with listen(config.serve, "serve") as listener, httpx.Client(base_url=url_of(listener), trust_env=False) as client:
        server = http_server(server_app(ranker, config))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(ranker, project):
    with client_of(ranker, project.config) as client:
        yield client


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)


def test_it_ranks_best_first_with_kafka_down(client, ranker):
    wait_until(lambda: client.get("/readyz").json() == {"status": "ok", "version": 1, "alarms": ["kafka_down"]})
    answer = client.post("/rank", json=GOOD).json()
    scores = ranker.score([GOOD["context"] | item for item in GOOD["items"]]).scores
    assert answer == {"version": 1, "items": [{"index": n, "score": scores[n]} for n in (-scores).argsort()]}
    assert client.post("/rank", json={**GOOD, "top": 2}).json()["items"] == answer["items"][:2]
    assert client.post("/rank", json={"items": []}).json() == {"version": 1, "items": []}
    assert 'freshrank_alarm{name="kafka_down"} 1.0' in client.get("/metrics").text


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b"", 400, "body"),
        (b"{oops", 400, "body"),
        (b'{"items": [{"item_id": "\xff"}]}', 400, "body"),
        (b'{"items": [{"item_id": "\\ud800"}]}', 400, "body"),
        (b"[" * 100_000, 400, "body"),
        ([], 422, "body"),
        ({}, 422, "items"),
        ({"item": []}, 422, "item"),
        ({"items": {}}, 422, "items"),
        ({"items": [{"item_id": 1}, 7]}, 422, "items[1]"),
        ({**GOOD, "context": [1]}, 422, "context"),
        ({**GOOD, "top": -1}, 422, "top"),
        ({**GOOD, "top": "3"}, 422, "top"),
        ({"items": [{"itemId": 1}]}, 422, "items[0].item_id"),
        ({"items": [{"item_id": 1}, {"item_id": 2, "price": "cheap"}]}, 422, "items[1].price"),
        ({"context": {"price": [1]}, "items": [{"item_id": 1}]}, 422, "context.price"),
        ({"items": [{"item_id": 1, "tags": [1] * 10_001}]}, 422, "items[0].tags"),
        ({"items": [{"item_id": json.loads("[" * 70 + "]" * 70)}]}, 422, "items[0].item_id"),
        ({"items": [{"item_id": 1}] * 2001}, 413, "items"),
        ({"context": {"tags": [1] * 10_000}, "items": [{"item_id": 1}] * 1000}, 413, "context"),
        (b" " * (2**20 + 1), 413, "body"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_field(client, body, status, field):
    response = client.post("/rank", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (response.status_code, response.json()["field"]) == (status, field)
    assert response.json()["detail"].startswith(f"{field} ")


def test_no_value_gets_anything_but_scores_or_a_refusal(client):
    rng = random.Random(0)
    values = [None, True, -1, 2**64, 10**400, 1e308, float("nan"), "", "x", "\x00", [], [None], [[1]], {}, {"a": 1}]
    names = ["user_id", "item_id", "price", "tags", "segment", ""]
    for _ in range(80):
        context, *items = ({name: rng.choice(values) for name in rng.sample(names, 3)} for _ in range(3))
        body = {"context": context, "items": items, "top": rng.choice([None, 0, 10**30])}
        response = client.post("/rank", content=json.dumps(body))
        assert response.status_code in (200, 422), body
        assert all(0 <= item["score"] <= 1 for item in response.json().get("items", ()))


def test_a_bad_request_spoils_no_other_of_its_batch(ranker):
    good, bad = Request(**GOOD), Request({}, [{"item_id": "7"}, {"item_id": 1.5, "price": "cheap"}])
    first, empty, error, last = ranker.rank_many([good, Request({}, []), bad, good])
    assert (empty["items"], error.field) == ([], "items[1].price")
    for answer in (first, last):
        assert answer["items"] == [pytest.approx(item, abs=1e-6) for item in ranker.rank(**GOOD)["items"]]


def test_an_item_is_read_as_an_element_of_a_slate(project, tmp_path):
    slated = Project(tmp_path, kafka=project.settings["kafka"], features={"shown.device": "categorical"})
    impressions, clicks = shop_logs(minutes=5)
    store_version(slated, slated.train(impressions.append_column("shown.device", impressions["device"]), clicks))
    slated.change(impressions={"slate": "shown"})
    with Ranker(slated.path) as ranker:
        ranker.wait(timeout_s=60)
        logged = ranker.score([{"item_id": 1, "price": 3, "shown.device": "phone"}, {"item_id": 1, "price": 3}]).scores
        (ranked,) = ranker.rank({"price": 3}, [{"item_id": 1, "device": "phone", "price": None}])["items"]
    assert ranked["score"] == pytest.approx(logged[0], abs=1e-6)
    assert ranked["score"] != pytest.approx(logged[1], abs=1e-6)


def test_a_replays_state_is_served_without_a_broker_and_as_for_the_first_place(tmp_path):
    project, (flat, clicks) = Project(tmp_path, **BY_SLATE, features={"_position": "categorical"}), slate_logs()
    project.replay(write_lines(tmp_path / "slates.jsonl", as_slates(flat)), clicks, "--save-state", tmp_path / "state")
    with Ranker(project.path) as ranker:
        assert ranker.wait(timeout_s=60) == 1
        unplaced, first, last = (
            ranker.rank(place, GOOD["items"]) for place in ({}, {"_position": 1}, {"_position": 4})
        )
        assert not ranker.status().alarms
    assert unplaced == first != last


def test_a_feature_that_no_request_has_raises_an_alarm_until_one_does(project):
    with Ranker(load_config(project.path, ["impressions.optional=[segment, category]"])) as ranker:
        ranker.wait(timeout_s=60)
        for _ in range(5):
            assert "features_absent" not in ranker.status().alarms
            ranker.rank({"userId": 1}, GOOD["items"] * 400)
        assert ranker.status().alarms["features_absent"] == "none of the last 10,000 items to rank has user_id"
        ranker.rank(**GOOD)
        assert "features_absent" not in ranker.status().alarms


def test_it_goes_on_ranking_while_its_store_is_gone(tmp_path):
    project = Project(tmp_path)
    store_version(project, project.train(*shop_logs(minutes=3)))
    with Ranker(project.path) as ranker:
        ranker.wait(timeout_s=60)
        answer, unmounted = ranker.rank(**GOOD), (tmp_path / "state").rename(tmp_path / "unmounted")
        wait_until(lambda: "version_unreadable" in ranker.status().alarms)
        assert ranker.rank(**GOOD) == answer
        unmounted.rename(tmp_path / "state")
        wait_until(lambda: not ranker.status().alarms)


def test_the_memory_metric_counts_the_readers_own_children():
    def memory_bytes():
        return next(m.samples[0].value for m in process_metrics((), ()) if m.name == "freshrank_memory_bytes")

    alone, hoard = memory_bytes(), "import sys; held = b'x' * 2**29; print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        ["sh", "-c", '"$0" -c "$1"; true', sys.executable, hoard], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert memory_bytes() > alone + 2**28


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"Content-Length: 9999999999\r\n\r\n", b"413"),
        (b"Transfer-Encoding: chunked\r\n\r\n200000\r\n" + b" " * (2**20 + 1), b"413"),
        (b"Long: " + b"a" * 2**16, b"400"),
    ],
    ids=["declared", "chunked", "header"],
)
def test_what_is_too_large_is_refused_before_it_has_all_come(client, sent, status):
    with connect(client) as connection:
        connection.sendall(b"POST /rank HTTP/1.1\r\nHost: localhost\r\n" + sent)
        assert connection.recv(100).split()[1] == status


def test_too_many_requests_are_turned_away_and_a_slow_one_gives_up_its_place(ranker, project, monkeypatch):
    with client_of(ranker, load_config(project.path, ["serve.max_requests=1"])) as client:
        with connect(client) as stalled:
            stalled.sendall(head := b"POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            wait_until(lambda: client.post("/rank", json=GOOD).status_code == 503)
        wait_until(lambda: client.post("/rank", json=GOOD).status_code == 200)
        monkeypatch.setattr("ops.rank_api.BODY_DEADLINE_S", 0.01)
        with connect(client) as stalled:
            stalled.sendall(head)
            assert stalled.recv(100).split()[1] == b"408"


def test_only_loopback_does_without_a_token(client):
    assert ServeConfig().host == MonitorConfig().host == "127.0.0.1"
    for host in ("0.0.0.0", "::", "0"):
        with pytest.raises(UserError, match=r"serve\.token must be set"):
            listen(ServeConfig(host=host), "serve")
    hosts = {"localhost:1": 200, "[::1]:80": 200, "shop.example": 403, "127.0.0.1.example": 403}
    assert {host: client.post("/rank", json=GOOD, headers={"Host": host}).status_code for host in hosts} == hosts


def test_a_token_guards_ranking_and_metrics_but_not_the_probes(ranker, project):
    with client_of(ranker, load_config(project.path, ["serve.token=sesame"])) as client:
        for header in (b"", b"Bearer", b"Bearer sesam", b"Basic sesame", b"Bearer \xe9", b"bearer sesame"):
            client.headers = {b"Authorization": header}
            statuses = [client.post("/rank", json=GOOD).status_code, client.get("/metrics").status_code]
            assert statuses == [200 if header == b"bearer sesame" else 401] * 2
            assert client.get("/healthz").status_code == client.get("/readyz").status_code == 200


def test_the_openapi_page_needs_no_other_host_and_its_example_works(client):
    links = re.findall(r'(?:src|href)="([^"]*)"', client.get("/docs").text)
    assert links
    assert all(link.startswith("/") and client.get(link).status_code == 200 for link in links)
    body = client.get("/openapi.json").json()["paths"]["/rank"]["post"]["requestBody"]["content"]["application/json"]
    assert len(client.post("/rank", json=body["example"]).json()["items"]) == 2


def test_a_taken_port_stops_the_daemon_only_if_it_was_asked_for(caplog):
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        with pytest.raises(UserError, match=r"monitor\.port: .* in use"):
            stack.enter_context(monitor(MonitorConfig(port=port)))
        assert stack.enter_context(monitor(MonitorConfig.model_construct(set(), port=port))) is None
        assert "going on without metrics" in caplog.text


def test_a_daemon_is_unready_while_it_starts_and_unhealthy_once_stuck(monkeypatch):
    port = free_port()
    with monitor(MonitorConfig(port=port)), httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 200]
        monkeypatch.setattr("ops.monitor.STUCK_S", 0)
        assert (http.get("/healthz").status_code, http.get("/healthz").json()["status"]) == (503, "stuck")

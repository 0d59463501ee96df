"""The commands and files of docker/compose.yaml as plain processes, with addresses and paths replaced."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from tests.support import services
from tests.support.broker import free_port
from tests.support.deployment import wait_until

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
QUIET_AT_FIRST = {"freshrank_drift_age_seconds"}


def test_the_shop_runs_and_prometheus_has_what_each_rule_and_panel_asks_for(deployment, real_broker, monkeypatch):
    folder, ports = deployment.folder, {old: free_port() for old in ("6379", "8080", "8081", "9090")}
    changes = {
        "kafka:19092": real_broker.address,
        "shop-": deployment.topics["publish"],
        "/data/": f"{folder}/",
        "/etc/freshrank.yaml": str(deployment.path),
        "/run/secrets/": f"{folder}/",
        "0.0.0.0": "127.0.0.1",
        **{f"{name}:{old}": f"127.0.0.1:{new}" for name in ("redis", "server", "daemon") for old, new in ports.items()},
        **{old: str(new) for old, new in ports.items()},
        "{every: 1m}": "{every: 1s}",
        "scrape_interval: 5s": "scrape_interval: 500ms",
    }

    def local(text):
        return re.sub("|".join(map(re.escape, changes)), lambda match: changes[match[0]], text)

    def command(service, words=None):
        words = words or [*COMPOSE[service].get("entrypoint", ["python", "-m", "ops"]), *COMPOSE[service]["command"]]
        return [sys.executable, *map(local, words[1:])]

    deployment.path.write_text(local((ROOT / "docker/freshrank.yaml").read_text()))
    shutil.copy(ROOT / "docker/prometheus/alerts.yml", folder)
    (folder / "prometheus.yml").write_text(local((ROOT / "docker/prometheus/prometheus.yml").read_text()))
    (folder / "token").write_text("the-shops-token")
    monkeypatch.setenv("FRESHRANK_TOKEN", "the-shops-token")
    subprocess.run([services.program("promtool"), "check", "config", folder / "prometheus.yml"], check=True)
    dashboard = json.loads((ROOT / "docker/grafana/dashboards/freshrank.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    named = set(re.findall(r"freshrank_\w+", " ".join([*panels, (folder / "alerts.yml").read_text()])))

    with ExitStack() as stack:
        stack.enter_context(services.redis(folder, ports["6379"]))
        prometheus = [services.program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        prometheus.append(f"--web.listen-address=127.0.0.1:{ports['9090']}")
        stack.enter_context(services.running(prometheus, folder, ports["9090"]))
        subprocess.run(command("setup"), check=True)
        processes = [deployment.spawn(command(service)) for service in ("daemon", "server", "traffic")]
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{ports['9090']}/api/v1", trust_env=False))

        def query(expression):
            assert all(running.process.poll() is None for running in processes)
            return http.get("/query", params={"query": expression}).raise_for_status().json()["data"]["result"]

        wait_until(
            lambda: query('freshrank_requests_total{code="200"} > 3') and query("freshrank_snapshot_age_seconds")
        )
        for expression in panels:
            may_be_empty = any(name in expression for name in ("freshrank_alarm", *QUIET_AT_FIRST))
            wait_until(lambda expression=expression, may_be_empty=may_be_empty: query(expression) or may_be_empty)
        assert {name for name in named if not query(name)} <= QUIET_AT_FIRST
        described = {name.removesuffix("_total") for name in http.get("/metadata").json()["data"]}
        assert described >= QUIET_AT_FIRST
        manual = (ROOT / "docs/operations.md").read_text()
        assert [
            n for n in described if not n.endswith("_created") and f"`{n.removeprefix('freshrank_')}" not in manual
        ] == []
        for service in ("daemon", "server"):
            subprocess.run(command(service, COMPOSE[service]["healthcheck"]["test"][1:]), check=True)

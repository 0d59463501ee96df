"""What can be checked of docker/ without an engine. tests/integration/test_compose.py runs its commands."""

import json
import re
import subprocess
from pathlib import Path

from streamer.alarms import DAEMON_ALARMS, SERVER_ALARMS
from tests.support.services import program

ROOT = Path(__file__).parents[2]


def test_the_compose_file_is_valid_and_opens_ports_on_loopback_only():
    command = [program("docker-compose"), "-f", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [volume for service in services for volume in service.get("volumes", ()) if volume["type"] == "bind"]
    assert mounts
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)


def test_each_alert_fires_on_its_fault_alone():
    done = subprocess.run([program("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml")])
    assert done.returncode == 0


def test_the_runbook_has_every_alarm_and_alert():
    source = "".join(path.read_text() for path in ROOT.glob("streamer/**/*.py"))
    raised = set(re.findall(r'[aA]larms\.update\(\s*"(\w+)"', source))
    alerts = re.findall(r"alert: (\w+)", (ROOT / "docker/prometheus/alerts.yml").read_text())
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert raised <= {*DAEMON_ALARMS, *SERVER_ALARMS}
    assert [name for name in (*DAEMON_ALARMS, *SERVER_ALARMS, *alerts) if f"`{name}`" not in runbook] == []

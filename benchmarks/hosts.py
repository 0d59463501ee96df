"""KuaiRand through Kafka with each worker in a network namespace of its own: a kill, and then 2, 3 and 1 workers.

As root, with Java, on a folder that examples/kuairand/prepare.py has filled:

    unshare --net --mount python -m benchmarks.hosts FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.commands import freshrank, watch
from streamer.config.file import load_config
from streamer.feed import feed
from streamer.state.store import Store
from streamer.state.versions import Versions
from tests.support.broker import JavaBroker, free_port
from tests.support.deployment import ids_of_each_worker, wait_until

BRIDGE = "10.77.0.1"


def address(host: int) -> str:
    return f"10.77.0.{host + 2}"


def make_hosts(count: int) -> None:
    if set(psutil.net_if_addrs()) != {"lo"} and any(stats.isup for stats in psutil.net_if_stats().values()):
        sys.exit("run this under `unshare --net --mount`, so that it leaves the machine's own network alone")
    Path("/run/netns").mkdir(exist_ok=True)
    lines = ["mount -t tmpfs none /run/netns", "ip link set lo up", "ip link add hub type bridge"]
    lines += [f"ip addr add {BRIDGE}/24 dev hub", "ip link set hub up"]
    for host in range(count):
        lines += [f"ip netns add h{host}", f"ip link add port{host} type veth peer name eth0 netns h{host}"]
        lines += [f"ip link set port{host} master hub up", f"ip -n h{host} addr add {address(host)}/24 dev eth0"]
        lines += [f"ip -n h{host} link set eth0 up", f"ip -n h{host} link set lo up"]
    for line in lines:
        subprocess.run(line.split(), check=True)


def start(hosts: int, command: list[str]) -> list[subprocess.Popen]:
    shared = [
        f"--nnodes={hosts}",
        "--max-restarts=3",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={address(0)}:{free_port()}",
    ]
    return [
        subprocess.Popen(
            [
                *("ip", "netns", "exec", f"h{host}", "env", "GLOO_SOCKET_IFNAME=eth0"),
                *(sys.executable, "-m", "torch.distributed.run", *shared),
                *(f"--local-addr={address(host)}", f"--rdzv-conf=is_host={int(not host)}", *command[1:]),
            ]
        )
        for host in range(hosts)
    ]


def finish(launchers: list[subprocess.Popen]) -> None:
    assert [launcher.wait(600) for launcher in launchers] == [0] * len(launchers)


def measure(folder: Path, scratch: Path, broker: str) -> dict:
    def settings(name: str) -> list[str]:
        return [f"kafka.bootstrap_servers={broker}", f"state={scratch / name}", f"publish.topic={name}"]

    def run(name: str, *arguments: object) -> list[str]:
        overrides = [word for setting in settings(name) for word in ("--set", setting)]
        return freshrank("run", folder / "freshrank.yaml", *overrides, *arguments)

    config = load_config(folder / "freshrank.yaml", settings("changing"))
    logs = {stream: pq.read_table(folder / f"{stream}.parquet") for stream in config.streams}
    cuts = [0, *np.quantile(logs["impressions"][config.impressions.time], [0.25, 0.5, 0.75]).astype(int), 2**62]

    def send(quarter: int) -> None:
        for stream, log in logs.items():
            time = pc.field(config.streams[stream].time)
            pq.write_table(
                log.filter((time >= cuts[quarter]) & (time < cuts[quarter + 1])), scratch / f"{stream}.parquet"
            )
        feed(config, scratch / "impressions.parquet", scratch / "clicks.parquet")

    def published_past(quarter: int) -> bool:
        versions = Versions(Store.of(config))
        return any(versions.manifest(n).event_time_ms > cuts[quarter + 1] - 86_400_000 for n in versions.numbers())

    send(0)
    launchers = start(2, run("changing", "--set", "snapshot.every=1s"))
    wait_until(lambda: published_past(0) and list((scratch / "changing/snapshots").glob("*1-of-2*")), 300)
    send(1)
    psutil.Process(launchers[1].pid).children()[0].kill()
    wait_until(lambda: published_past(1), 300)
    for launcher in launchers:
        launcher.terminate()
    for launcher in launchers:
        launcher.wait(120)
    send(2)
    finish(start(3, run("changing", "--once")))
    send(3)
    summaries = {"killed, then 2, 3, 1": watch(run("changing", "--drain"), scratch).summary}
    summaries["one"] = watch(run("one", "--drain"), scratch).summary
    finish(start(2, run("two", "--drain", "--out", scratch)))
    summaries["two"] = json.loads((scratch / "summary.json").read_text())
    assert all(summary["counts"] == summaries["one"]["counts"] for summary in summaries.values())
    aucs = {name: round(summary["served"]["auc"], 5) for name, summary in summaries.items()}
    return {"counts": summaries["one"]["counts"], "auc": aucs, "ids": ids_of_each_worker(scratch / "two")}


if __name__ == "__main__":
    make_hosts(3)
    kafka = JavaBroker(BRIDGE)
    try:
        kafka.start()
        with tempfile.TemporaryDirectory() as temporary:
            print(json.dumps(measure(Path(sys.argv[1]), Path(temporary), kafka.address), indent=2))
    finally:
        kafka.remove()

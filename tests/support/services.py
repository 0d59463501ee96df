"""Redis, an S3 store and other programs for tests, each on loopback ports of its own."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from streamer.errors import UnavailableError
from streamer.state.store import Store
from tests.support.broker import free_port
from tests.support.deployment import wait_until

REDIS_PASSWORD, S3_KEY, S3_SECRET = "redis-pass-77ab", "s3-key-3c9e", "s3-secret-e41f"


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    require(shutil.which(name), f"{name} is not on the PATH; .ci/run shows where to get it")
    return name


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, folder, port):
    with (folder / f"{command[0]}.log").open("a") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=folder)
    try:
        wait_until(lambda: is_open(port) or process.poll() is not None)
        assert process.poll() is None, (folder / f"{command[0]}.log").read_text()
        yield process
    finally:
        process.kill()
        process.wait()


def redis(folder, port, *options):
    return running([program("redis-server"), "--bind", "127.0.0.1", "--port", port, *options], folder, port)


@contextmanager
def redis_server():
    """A throwaway one, as Feast's `online_store` setting."""
    with tempfile.TemporaryDirectory() as scratch, redis(Path(scratch), port := free_port(), "--save", ""):
        yield {"type": "redis", "connection_string": f"127.0.0.1:{port}"}


@contextmanager
def seaweedfs(folder):
    """Gives the endpoint, once the bucket `models` can be written to."""
    identity = {"name": "test", "credentials": [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [{**identity, "actions": ["Admin", "Read", "Write"]}]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    options = {
        **ports,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = [program("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def is_writable():
        with suppress(UnavailableError):
            Store("s3://models", {"endpoint_url": endpoint, "key": S3_KEY, "secret": S3_SECRET}).write_json("up", 1)
            return True

    with pytest.MonkeyPatch.context() as patch, running(command, folder, ports["s3.port"]):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        wait_until(is_writable)
        yield endpoint

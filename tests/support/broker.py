"""A Kafka broker for tests and benchmarks: the first kind that can run here."""

import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from ops.embedded_broker import embedded_broker

KAFKA_VERSION = "4.1.2"
SASL_USER, SASL_PASSWORD = "ranker", "kafka-pass-51d0"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>freshrank</groupId><artifactId>broker</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
</dependency></dependencies></project>"""

# Below the ports that the kernel hands out, or any connection could take one before its server has started.
_UNUSED_PORTS = iter(random.SystemRandom().sample(range(12_000, 32_000), 20_000))


def free_port():
    for port in _UNUSED_PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def server_settings(listen, advertise, controller_port):
    return {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://{listen},CONTROLLER://127.0.0.1:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://{advertise}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "auto.create.topics.enable": "false",
    }


class Broker:
    is_real = True
    can_restart = False
    secure_settings = None

    def __init__(self, kind, address):
        self.kind, self.address = kind, address
        self.settings = {"bootstrap_servers": address}

    def wait_until_up(self):
        deadline = time.monotonic() + 120
        while True:
            try:
                admin = KafkaAdminClient(bootstrap_servers=self.address, bootstrap_timeout_ms=2000)
                admin.list_topics()
                return admin.close()
            except KafkaError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.3)


class ContainerBroker(Broker):
    can_restart = True

    def __init__(self):
        from testcontainers.core.container import DockerContainer

        port, image = free_port(), os.environ.get("KAFKA_IMAGE", f"apache/kafka:{KAFKA_VERSION}")
        super().__init__(f"{image} through testcontainers", f"127.0.0.1:{port}")
        self.container = DockerContainer(image)
        self.container.ports["9092/tcp"] = "127.0.0.1", port  # with_bind_ports would open it to the network
        for name, value in server_settings(":9092", self.address, 9093).items():
            self.container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
        self.container.start()

    def start(self):
        self.container.get_wrapped_container().start()
        self.wait_until_up()

    def stop(self):
        self.container.get_wrapped_container().stop()

    def remove(self):
        self.container.stop()


class JavaBroker(Broker):
    can_restart = True

    def __init__(self, host="127.0.0.1"):
        super().__init__(f"Apache Kafka {KAFKA_VERSION} from its Maven jars", f"{host}:{free_port()}")
        self.folder = Path(tempfile.mkdtemp(prefix="freshrank-kafka-"))
        self.java = [
            "java",
            "-Xmx768m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{kafka_jars()}/*",
        ]
        settings = {
            **server_settings(self.address, self.address, free_port()),
            "log.dirs": self.folder / "data",
        }
        self._add_secure_listener(settings)
        self.properties = self.folder / "server.properties"
        self.properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        format_storage = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "ZnJlc2hyYW5rLXRlc3RzIQ",
            "-c",
            self.properties,
            f"--add-scram=SCRAM-SHA-512=[name={SASL_USER},password={SASL_PASSWORD}]",
        ]
        subprocess.run([*self.java, *format_storage], check=True, capture_output=True)
        self.process = None

    def _add_secure_listener(self, settings):
        """A second port, with TLS and SASL. `secure_settings` reach it, once a password is added."""
        address, key, certificate = f"127.0.0.1:{free_port()}", self.folder / "key.pem", self.folder / "ca.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
        key.write_text(key.read_text() + certificate.read_text())
        for name in ("listeners", "advertised.listeners"):
            settings[name] += f",SASL_SSL://{address}"
        settings["listener.security.protocol.map"] += ",SASL_SSL:SASL_SSL"
        jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config"
        security = "org.apache.kafka.common.security"
        settings |= {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            jaas.format("plain"): f'{security}.plain.PlainLoginModule required user_{SASL_USER}="{SASL_PASSWORD}";',
            jaas.format("scram-sha-512"): f"{security}.scram.ScramLoginModule required;",
        }
        self.secure_settings = {
            "bootstrap_servers": address,
            "security_protocol": "SASL_SSL",
            "ssl_cafile": str(certificate),
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_plain_username": SASL_USER,
        }

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*self.java, "kafka.Kafka", self.properties], stdout=log, stderr=log)
        self.wait_until_up()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def remove(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.folder)


def kafka_jars():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "freshrank"
    jars = cache / f"kafka-{KAFKA_VERSION}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (Path(scratch) / "pom.xml").write_text(POM)
            copy = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            subprocess.run(copy, cwd=scratch, check=True)
            (Path(scratch) / "jars").rename(jars)
    return jars


def succeeds(*command):
    try:
        return subprocess.run(command, capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def has_java_17():
    if not (succeeds("mvn", "--version") and succeeds("java", "--version")):
        return False
    return int(re.search(r"\d+", subprocess.check_output(["java", "--version"], text=True))[0]) >= 17


@contextmanager
def started(broker):
    try:
        broker.start()
        yield broker
    finally:
        broker.remove()


@contextmanager
def open_broker():
    if address := os.environ.get("KAFKA_BOOTSTRAP_SERVERS"):
        yield Broker(f"the broker at {address}", address)
    elif kind := ContainerBroker if succeeds("docker", "info") else JavaBroker if has_java_17() else None:
        with started(kind()) as broker:
            yield broker
    elif os.environ.get("CI") == "true":
        raise RuntimeError("CI needs a real broker: Docker, or Java 17 and Maven")
    else:
        with embedded_broker() as settings:
            broker = Broker("the embedded broker", settings["bootstrap_servers"])
            broker.settings, broker.is_real = settings, False
            yield broker

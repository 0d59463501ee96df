"""The config's Kafka settings, as librdkafka spells them."""

from typing import Any

from pydantic import TypeAdapter

from streamer.config.settings import Config
from streamer.secret import reveal

# Those that decide how to connect. The rest tune kafka-python alone.
_NAMES = {
    "bootstrap_servers": "bootstrap.servers",
    "client_id": "client.id",
    "security_protocol": "security.protocol",
    "sasl_mechanism": "sasl.mechanism",
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
    "sasl_kerberos_service_name": "sasl.kerberos.service.name",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_password": "ssl.key.password",
    "ssl_crlfile": "ssl.crl.location",
    "ssl_ciphers": "ssl.cipher.suites",
}


def librdkafka_settings(config: Config) -> dict[str, Any]:
    settings = {
        _NAMES[key]: ",".join(value) if isinstance(value, list) else reveal(value)
        for key, value in config.kafka.items()
        if key in _NAMES
    }
    if not TypeAdapter(bool).validate_python(config.kafka.get("ssl_check_hostname", True)):
        settings["ssl.endpoint.identification.algorithm"] = "none"
    return settings | {"log_level": 0, "enable.metrics.push": False}

"""Settings of the server and of the daemon's own port."""

import re
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field, SecretStr

from streamer.config.types import Duration, Name, Section
from streamer.secret import Secret


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
        raise ValueError("it must be ASCII text without spaces, and not empty")
    return Secret(token.get_secret_value())


Port = Annotated[int, Field(ge=0, le=65_535)]  # 0 takes a free one


class Listener(Section):
    host: Name = "127.0.0.1"
    port: Port
    token: Annotated[SecretStr, AfterValidator(_token)] | None = None


class ServeConfig(Listener):
    port: Port = 8080
    feast_deadline_ms: Duration = Field(alias="feast_deadline", default=250, gt=0)
    max_items: int = Field(default=2000, ge=1)
    max_body: ByteSize = Field(default=ByteSize(1 << 20), ge=1)
    max_requests: int = Field(default=256, ge=1)
    threads: int = Field(default=1, ge=1)


class MonitorConfig(Listener):
    port: Port = 8081

"""What the server and the daemon's port share: the socket, who may ask, and /metrics."""

import hmac
import ipaddress
import os
import re
import socket
from functools import lru_cache

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamer.config.listeners import Listener
from streamer.errors import UserError

MAX_HEAD_BYTES = 64 << 10
NEEDS_TOKEN = {"security": [{"token": list[str]()}]}  # for the OpenAPI page


class PortError(UserError):
    pass


def listen(settings: Listener, section: str) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise UserError(f"{section}.host: cannot find {settings.host!r}: {error}") from error
    if not (settings.token or _is_loopback(str(address[0]))):
        raise UserError(f"{section}.host is {settings.host}, which others can reach, so {section}.token must be set")
    try:
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise PortError(f"{section}.port: cannot listen on {settings.host}:{settings.port}: {reason}") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def admit(request: Request, settings: Listener) -> None:
    if settings.token:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        expected = settings.token.get_secret_value()
        if not (scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), expected.encode())):
            message = "the header Authorization must be `Bearer` and the token"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    elif not _is_local(request.headers.get("host", "localhost"), settings.host):
        # A web page can point a name of its own at the loopback address.
        raise HTTPException(403, "without a token, the header Host must be localhost or a loopback address")


@lru_cache(maxsize=16)
def _is_local(host_header: str, own_name: str) -> bool:
    name = re.sub(r":\d*$", "", host_header).strip("[]").lower()
    return name in ("localhost", own_name.lower()) or _is_loopback(name)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def add_metrics(app: FastAPI, registry: CollectorRegistry, settings: Listener) -> None:
    @app.get("/metrics", response_class=PlainTextResponse, openapi_extra=NEEDS_TOKEN)
    def metrics(request: Request) -> Response:
        """In Prometheus's text format."""
        admit(request, settings)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def http_server(app: FastAPI) -> uvicorn.Server:
    options = uvicorn.Config(
        app, http=_LimitedHeads, ws="none", lifespan="off", log_config=None, log_level="error", access_log=False,
        proxy_headers=False, server_header=False, timeout_keep_alive=75, timeout_graceful_shutdown=10,
    )  # fmt: skip
    return uvicorn.Server(options)


class _LimitedHeads(HttpToolsProtocol):
    """httptools would buffer a header of any length."""

    _head_bytes: int | None = 0  # None within a body

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("the request's headers are over 64 KiB")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

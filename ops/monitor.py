"""The daemon's port: /metrics, /healthz and /readyz."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from prometheus_client import Metric

from ops.prometheus import daemon_metrics, process_metrics, registry_of
from ops.web import PortError, add_metrics, http_server, listen, url_of
from streamer.alarms import DAEMON_ALARMS
from streamer.config.listeners import MonitorConfig
from streamer.intake.watch import Watch
from streamer.logs import log

STUCK_S = 600  # a long tick, or loading a large snapshot, is well within this


@contextmanager
def monitor(settings: MonitorConfig, worker: int = 0) -> Iterator[Watch | None]:
    """The workers of one host take consecutive ports."""
    try:
        listener = listen(settings.model_copy(update={"port": settings.port and settings.port + worker}), "monitor")
    except PortError as error:
        # Nobody has asked for this port, so it is no reason to stop training.
        if settings.model_fields_set:
            raise
        log.warning("%s; going on without metrics", error)
        listener = None
    if listener is None:
        yield None
        return
    watch = Watch()
    server = http_server(monitor_app(watch, settings))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    log.info("metrics and health are at %s", url_of(listener))
    thread.start()
    try:
        yield watch
    finally:
        server.should_exit = True
        thread.join(timeout=2)


def monitor_app(watch: Watch, settings: MonitorConfig) -> FastAPI:
    def alarms() -> list[str]:
        return sorted({*watch.outages, *(watch.status.alarms if watch.status else ())})

    def collect() -> Iterator[Metric]:
        yield from process_metrics(DAEMON_ALARMS, alarms())
        if watch.status:
            yield from daemon_metrics(watch.status)

    def verdict(trouble: str | None) -> JSONResponse:
        return JSONResponse({"status": trouble or "ok", "alarms": alarms()}, 503 if trouble else 200)

    app = FastAPI(openapi_url=None)
    add_metrics(app, registry_of(collect), settings)

    @app.get("/healthz")
    async def healthz() -> JSONResponse:
        """Fails only where a restart may help, and so not during an outage."""
        return verdict("stuck" if watch.silent_s > STUCK_S and not watch.outages else None)

    @app.get("/readyz")
    async def readyz() -> JSONResponse:
        return verdict("waiting" if watch.outages else None if watch.status else "starting")

    return app

"""`freshrank serve`: the ranker over HTTP."""

import gc
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from pydantic_core import to_json

from featurestore.view import import_feast_lightly
from models.config import TrainConfig
from models.host import prepare_host
from ops import __version__
from ops.batcher import Batcher
from ops.prometheus import model_metrics, process_metrics, registry_of
from ops.rank_api import Ranking, RankRequest, Refusal, read_request
from ops.web import NEEDS_TOKEN, add_metrics, admit, http_server, listen, url_of
from streamer.alarms import SERVER_ALARMS
from streamer.config.listeners import ServeConfig
from streamer.config.settings import Config
from streamer.errors import NoVersionError
from streamer.logs import log
from streamer.ranker import Ranker
from streamer.serving.request import RequestError

_BUCKETS_S = (0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "There is no token, and the header Host is not local.",
    408: "The body came too slowly.",
    413: "The request is too large.",
    422: "A field is wrong.",
    503: "There is no version yet, or too many requests are under way.",
}


def serve(config: Config) -> None:
    """Until SIGTERM or SIGINT. Requests that are under way get their answers."""
    prepare_host(TrainConfig(threads=config.serve.threads))
    if config.feast:
        import_feast_lightly()
    with listen(config.serve, "serve") as listener, Ranker(config) as ranker:
        server = http_server(server_app(ranker, config))
        # uvicorn raises the signal again once it has stopped, which would turn a clean exit into a failure.
        signal.signal(signal.SIGTERM, server.handle_exit)
        threading.Thread(target=_settle, args=(ranker,), daemon=True).start()
        log.info("listening on %s", url_of(listener))
        server.run([listener])


def _settle(ranker: Ranker) -> None:
    """A full collection would walk all of torch and Feast, and hold every request up for a tenth of a second."""
    ranker.wait()
    gc.freeze()


def server_app(ranker: Ranker, config: Config) -> FastAPI:
    def collect() -> Iterator[Metric]:
        status = ranker.status()
        yield from process_metrics(SERVER_ALARMS, status.alarms)
        yield from model_metrics(status)

    def verdict(trouble: str | None) -> JSONResponse:
        facts = {"status": trouble or "ok", "version": ranker.version, "alarms": sorted(ranker.status().alarms)}
        return JSONResponse(facts, 503 if trouble else 200)

    app = FastAPIOffline(title="freshrank", version=__version__, redoc_url=None)
    registry = registry_of(collect)
    app.post(
        "/rank",
        response_model=Ranking,
        responses={code: {"model": Refusal, "description": meaning} for code, meaning in _REFUSALS.items()},
        openapi_extra={**NEEDS_TOKEN, "requestBody": _request_body(config)},
    )(_Endpoint(ranker, config.serve, registry).rank)
    add_metrics(app, registry, config.serve)

    @app.get("/healthz")
    async def healthz() -> JSONResponse:
        """200 as long as the server runs."""
        return verdict(None)

    @app.get("/readyz", responses={503: {"description": "There is no version yet."}})
    async def readyz() -> JSONResponse:
        """200 once there is a version to rank with, even while Kafka or Feast is down."""
        return verdict(None if ranker.version else "no version yet")

    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


def _request_body(config: Config) -> dict[str, Any]:
    example = {"context": {config.user: 7}, "items": [{config.item: 1}, {config.item: 2}], "top": 10}
    schema = RankRequest.model_json_schema()
    schema["properties"]["items"]["maxItems"] = config.serve.max_items
    return {"required": True, "content": {"application/json": {"schema": schema, "example": example}}}


class _Endpoint:
    def __init__(self, ranker: Ranker, settings: ServeConfig, registry: CollectorRegistry) -> None:
        self._settings, self._batcher, self._under_way = settings, Batcher(ranker.rank_many), 0
        self._requests = Counter("freshrank_requests", "Requests to /rank", ["code"], registry=registry)
        self._items = Counter("freshrank_ranked_items", "Items that were scored", registry=registry)
        self._degraded = Counter("freshrank_degraded_requests", "Answers without Feast's features", registry=registry)
        self._seconds = Histogram("freshrank_request_seconds", "Time to a 200", buckets=_BUCKETS_S, registry=registry)
        for code in (200, 500, *_REFUSALS):
            self._requests.labels(code)

    async def rank(self, request: Request) -> Response:
        """Scores the items with the newest version, and returns them best first."""
        code = 500
        self._under_way += 1
        try:
            response = await self._respond(request)
            code = response.status_code
            return response
        finally:
            self._under_way -= 1
            self._requests.labels(code).inc()

    async def _respond(self, http: Request) -> Response:
        began = time.perf_counter()
        try:
            admit(http, self._settings)
            if self._under_way > self._settings.max_requests:
                raise HTTPException(503, "more requests are under way than serve.max_requests", {"Retry-After": "1"})
            request, load = await read_request(http, self._settings)
            answer = await self._batcher.ask(request, load)
        except HTTPException as error:
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        except NoVersionError as error:
            return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})
        except RequestError as error:
            return JSONResponse({"detail": str(error), "field": error.field}, getattr(error, "status", 422))
        self._items.inc(len(request.items))
        self._degraded.inc("missing_features" in answer)
        self._seconds.observe(time.perf_counter() - began)
        return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")

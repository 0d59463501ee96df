"""The bodies of POST /rank, and the limits on a request."""

import asyncio
from typing import Any

from fastapi import Request as HttpRequest
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from streamer.config.listeners import ServeConfig
from streamer.errors import suggestion
from streamer.serving.request import Request, RequestError

BODY_DEADLINE_S = 10
_EXPANSION = 16  # the context, once for each item, may be this many times serve.max_body


class RankRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    context: dict[str, Any] = Field(default={}, description="The fields that all items share, as in an impression.")
    items: list[dict[str, Any]] = Field(description="Each candidate's own fields.", fail_fast=True)
    top: int | None = Field(default=None, ge=0, description="How many to return. The default is all.")


class RankedItem(BaseModel):
    index: int = Field(description="Its place among the request's items, from 0.")
    score: float = Field(description="The probability of a click.")


class Ranking(BaseModel):
    version: int = Field(description="The one version that gave all the scores.")
    items: list[RankedItem] = Field(description="Best first.")
    missing_features: list[str] = Field(default=[], description="Only if Feast failed or was late.")


class Refusal(BaseModel):
    detail: str
    field: str | None = Field(default=None, description="A path such as items[3].price.")


class RefusedError(RequestError):
    def __init__(self, status: int, field: str, complaint: str) -> None:
        super().__init__(field, complaint)
        self.status = status


async def read_request(http: HttpRequest, settings: ServeConfig) -> tuple[Request, float]:
    """The request, and its size as a share of the limits."""
    try:
        body = RankRequest.model_validate_json(await _read_body(http, settings.max_body))
    except ValidationError as error:
        raise _explain(error.errors(include_input=False)) from None
    count = len(body.items)
    if count > settings.max_items:
        raise RefusedError(413, "items", f"has {count} entries, and serve.max_items is {settings.max_items}")
    expanded, most = len(to_json(body.context)) * count, _EXPANSION * settings.max_body
    if expanded > most:
        raise RefusedError(413, "context", f"times the number of items is over {most} bytes")
    return Request(body.context, body.items, body.top), max(count / settings.max_items, expanded / most)


async def _read_body(http: HttpRequest, most: int) -> bytearray:
    def require_room(size: int) -> None:
        if size > most:
            raise RefusedError(413, "body", f"is over serve.max_body, which is {most} bytes")

    require_room(int(http.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_DEADLINE_S):
            async for chunk in http.stream():
                body += chunk
                require_room(len(body))
    except (TimeoutError, ClientDisconnect):
        raise RefusedError(408, "body", f"did not come within {BODY_DEADLINE_S} s") from None
    return body


def _explain(problems: list[Any]) -> RefusedError:
    # A misspelt key is also reported as a missing one, and the spelling is the cause.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    path = "".join(f"[{step}]" if isinstance(step, int) else step[:80] for step in problem["loc"]) or "body"
    if problem["type"] == "json_invalid":
        return RefusedError(400, path, f"is not valid JSON: {problem['ctx']['error']}")
    if problem["type"] == "extra_forbidden":
        return RefusedError(422, path, f"is not a known key; {suggestion(path, RankRequest.model_fields)}")
    complaint = "is missing" if problem["type"] == "missing" else problem["msg"].removeprefix("Input ")
    return RefusedError(422, path, complaint)

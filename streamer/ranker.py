"""Ranking inside another service, with the newest published version."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from models.model import choose_device
from models.networks import plug_in
from streamer.alarms import Alarms
from streamer.config.file import load_config
from streamer.config.settings import POSITION, Config
from streamer.decoding.absence import Absence
from streamer.errors import NoVersionError
from streamer.kafka.version_topic import VersionTopic
from streamer.metrics import sigmoid
from streamer.serving.request import Fields, Request, RequestError, find
from streamer.serving.request_encoder import LONG_DEADLINE_S, Encoded, RequestEncoder
from streamer.serving.subscriber import Serving, Subscriber
from streamer.state.store import Store
from streamer.state.versions import Manifest, Versions
from streamer.status import Status

Answer = dict[str, Any]


class Scores(NamedTuple):
    version: int
    scores: np.ndarray  # click probabilities


class Ranker:
    """Follows the versions topic in the background. It is safe to share between threads.

    with Ranker("freshrank.yaml") as ranker:
        ranker.wait(timeout_s=30)
        ranker.rank({"user_id": 7}, [{"video_id": 1}, {"video_id": 2}], top=1)
    """

    def __init__(self, config: Config | str | Path, device: str = "cpu") -> None:
        self._config = config if isinstance(config, Config) else load_config(config, training=False)
        plug_in(self._config.model.name, self._config.folder)
        versions, chosen = Versions(Store.of(self._config)), choose_device(device)
        topic = VersionTopic(self._config) if self._config.kafka else None
        self._encoders: dict[str, RequestEncoder] = {}
        self._alarms = Alarms()
        self._absence = Absence(self._alarms, self._config.impressions.optional, "items to rank")
        self._subscriber = Subscriber(versions, topic, chosen, self._prepare)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop following. It goes on ranking with the version that it has."""
        self._subscriber.close()

    @property
    def manifest(self) -> Manifest | None:
        """That of the version being served."""
        serving = self._subscriber.serving
        return serving.manifest if serving else None

    @property
    def version(self) -> int | None:
        manifest = self.manifest
        return manifest.version if manifest else None

    def wait(self, version: int | None = None, timeout_s: float | None = None) -> int:
        """Block until any version is served, or this very one. Returns its number."""
        with self._subscriber.lock:
            if not self._subscriber.lock.wait_for(lambda: self.version and version in (None, self.version), timeout_s):
                causes = "; ".join(self._subscriber.alarms.active.values()) or "it has not been published"
                raise TimeoutError(f"{f'version {version}' if version else 'a first version'} did not come: {causes}")
            return self._serving().manifest.version

    def digest(self) -> str:
        """Equals the trainer's `model_digest` when both have the same version."""
        with self._subscriber.lock:
            return self._serving().live.model.digest()

    def status(self) -> Status:
        serving, feast = self._subscriber.serving, dict[str, Counter[str]]()
        for view in (view for encoder in list(self._encoders.values()) for view in encoder.views):
            feast.setdefault(view.name, Counter()).update(dict(view.usage))
        alarms = self._subscriber.alarms.active | self._alarms.active
        return Status(serving and serving.manifest, len(serving.live.model.table) if serving else 0, alarms, feast)

    def score(self, impressions: Sequence[Fields]) -> Scores:
        """In the order asked, and all from one version. Unlike `rank`, it fails if Feast is down."""
        request = self._as_logged(Request({}, impressions))
        serving, encoded, scores = self._score([request], LONG_DEADLINE_S)
        if encoded.problems:
            raise request.error(*min(encoded.problems.items()))
        if encoded.outage:
            raise encoded.outage
        return Scores(serving.manifest.version, scores)

    def rank(self, context: Fields, items: Sequence[Fields], top: int | None = None) -> Answer:
        """{"version": 12, "items": [{"index": 3, "score": 0.31}, ...]}, best first.

        If Feast fails or is late, its features count as missing and are listed under "missing_features".
        """
        (answer,) = self.rank_many([Request(context, items, top)])
        if isinstance(answer, RequestError):
            raise answer
        return answer

    def rank_many(self, requests: Sequence[Request]) -> list[Answer | RequestError]:
        """Several requests for little more than the cost of their rows. A bad one spoils no other."""
        requests = [self._as_logged(request) for request in requests]
        serving, encoded, scores = self._score(requests, self._config.serve.feast_deadline_ms / 1000)
        schema, ends = serving.live.schema, list(accumulate(len(request.items) for request in requests))
        notes = {"missing_features": encoded.missing} if encoded.missing else {}
        errors = [_fault_in(request, schema.item) for request in requests]
        for row, problem in sorted(encoded.problems.items()):
            at = bisect_right(ends, row)
            errors[at] = errors[at] or requests[at].error(row - ends[at] + len(requests[at].items), problem)
        return [
            error or {"version": serving.manifest.version, "items": _best(scores[end - len(items) : end], top), **notes}
            for (_, items, top), end, error in zip(requests, ends, errors, strict=True)
        ]

    def _as_logged(self, request: Request) -> Request:
        """A slate's element also has its fields under the slate's name, and its nulls give way to the event's.

        Its place is what the ranking will decide, so unless the request says otherwise, each is scored for the first.
        """
        if (slate := self._config.impressions.slate) is None:
            return request
        items = [{name: value for name, value in item.items() if value is not None} for item in request.items]
        return Request({POSITION: 1, **request.context}, [{slate: item, **item} for item in items], request.top)

    def _serving(self) -> Serving:
        if self._subscriber.serving is None:
            raise NoVersionError("there is no version to serve yet")
        return self._subscriber.serving

    def _score(self, requests: Sequence[Request], deadline_s: float) -> tuple[Serving, Encoded, np.ndarray]:
        while True:
            schema = self._serving().live.schema
            encoded = self._encoders[str(schema.features)].encode(requests, deadline_s)
            with self._subscriber.lock:
                serving = self._serving()
                if serving.live.schema.features == schema.features:
                    if not encoded.outage:
                        self._absence.watch(schema.features, encoded.samples)
                    return serving, encoded, sigmoid(serving.live.score(encoded.samples)[1])

    def _prepare(self, manifest: Manifest) -> None:
        features = manifest.model_schema.features
        if str(features) not in self._encoders:
            self._encoders[str(features)] = RequestEncoder(features, self._config.feast, self._alarms)


def _fault_in(request: Request, item_field: str) -> RequestError | None:
    context, items, top = request
    if top is not None and top < 0:
        return RequestError("top", f"cannot be {top}")
    # One item may lack an id, as in training. If all do, the caller has misspelt it.
    if len(items) and ":" not in item_field and all(find(fields, item_field) is None for fields in (*items, context)):
        found = [str(name)[:80] for name in islice(items[0], 10)]
        return RequestError(f"items[0].{item_field}", f"is missing, and no other item has it; found: {found}")
    return None


def _best(scores: np.ndarray, top: int | None) -> list[dict[str, Any]]:
    order = np.argsort(-scores, kind="stable")[:top]
    return [{"index": i, "score": score} for i, score in zip(order.tolist(), scores[order].tolist(), strict=True)]

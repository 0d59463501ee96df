"""Ranking inside another service, with the newest published version."""

import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from featurestore.lookup import ServingLookup
from models.model import choose_device
from models.networks import plug_in
from models.samples import Samples
from streamer.config import Config
from streamer.config_file import load_config
from streamer.encoding import Encoder
from streamer.errors import UserError
from streamer.messages import named_columns, parse_messages
from streamer.metrics import sigmoid
from streamer.schema import Schema
from streamer.store import Store
from streamer.subscriber import Serving, Subscriber
from streamer.units import now_ms
from streamer.version_topic import VersionTopic
from streamer.versions import Manifest, Versions

Fields = Mapping[str, Any]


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
        self._config = config if isinstance(config, Config) else load_config(config)
        plug_in(self._config.model.name, self._config.folder)
        self._encoders: dict[str, Encoder] = {}
        self._encoding = threading.Lock()
        versions, topic = Versions(Store(self._config.state)), VersionTopic(self._config)
        self._subscriber = Subscriber(versions, topic, choose_device(device), self._prepare)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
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

    def score(self, impressions: Sequence[Fields]) -> Scores:
        """Fields are named as in an impression. One version gives all the scores."""
        while True:
            schema = self._serving().live.schema
            samples = self._encode(schema, impressions)
            with self._subscriber.lock:
                manifest, live = self._serving()
                if live.schema.features == schema.features:
                    return Scores(manifest.version, sigmoid(live.score(samples)[1]))

    def rank(self, context: Fields, items: Sequence[Fields], top: int | None = None) -> dict[str, Any]:
        """{"version": 12, "items": [{"index": 3, "score": 0.31}, ...]}, best first."""
        if top is not None and top < 0:
            raise UserError(f"top cannot be {top}")
        version, scores = self.score([{**context, **item} for item in items])
        order = np.argsort(-scores, kind="stable")[:top].tolist()
        return {"version": version, "items": [{"index": i, "score": float(scores[i])} for i in order]}

    def _serving(self) -> Serving:
        if self._subscriber.serving is None:
            raise UserError("there is no version to serve yet")
        return self._subscriber.serving

    def _prepare(self, manifest: Manifest) -> None:
        features = manifest.model_schema.features
        if str(features) not in self._encoders:
            self._encoders[str(features)] = Encoder(features, self._config.feast, ServingLookup)

    def _encode(self, schema: Schema, impressions: Sequence[Fields]) -> Samples:
        if not impressions:
            return Samples.empty(0, len(schema.features))
        encoder = self._encoders[str(schema.features)]
        messages = pa.array([json.dumps(fields, default=_plain) for fields in impressions], pa.large_binary())
        table = parse_messages(messages, encoder.fields)
        columns = named_columns(table, encoder.fields)
        with self._encoding:
            samples, problems = encoder.encode(columns, np.full(len(table), now_ms()))
        if table["problem"].null_count < len(table):
            problems |= {row: problem for row, problem in enumerate(table["problem"].to_pylist()) if problem}
        if problems:
            raise UserError(f"item {min(problems)}: {problems[min(problems)]}")
        return samples


def _plain(value: Any) -> Any:
    """For what JSON has no type for."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, set | frozenset) else str(value)

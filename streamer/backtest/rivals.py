"""What the main run is compared with. Each scores what it scores, and learns from its labels when it does."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np

from models.keymap import ABSENT
from models.samples import Samples
from models.table import Column, Table
from streamer.events import END_OF_TIME, Events
from streamer.training.live import LiveModel
from streamer.training.schema import Schema

DAY_MS = 86_400_000
_PRIOR_IMPRESSIONS = 20


class Rival(Protocol):
    def score(self, impressions: Events, served: np.ndarray) -> np.ndarray:
        """Logits. `served` are the main run's."""

    def learn(self, samples: Samples, labels: np.ndarray) -> None: ...


def rival(name: str, live: LiveModel, warmed_up_ms: int) -> Rival:
    if name in ("frozen", "daily"):
        return Stale(live, warmed_up_ms, DAY_MS if name == "daily" else END_OF_TIME)
    return Logistic(live.schema) if name == "logistic" else Popularity(live.schema)


class Stale:
    """A copy of the live version, taken at `first_ms` and again `every_ms`. Until then it is the live version."""

    def __init__(self, live: LiveModel, first_ms: int, every_ms: int) -> None:
        self._live, self._due_ms, self._every_ms = live, first_ms, every_ms
        self._copy: LiveModel | None = None

    def score(self, impressions: Events, served: np.ndarray) -> np.ndarray:
        if (overdue_ms := int(impressions.time_ms[-1]) - self._due_ms) >= 0:
            self._due_ms += (overdue_ms // self._every_ms + 1) * self._every_ms
            self._copy = LiveModel(self._live.schema, self._live.model.device)
            self._copy.model.load(self._live.model.export())
        return self._copy.score(impressions.samples)[1] if self._copy else served

    def learn(self, samples: Samples, labels: np.ndarray) -> None:
        """The main run does it."""


class Popularity:
    """Each item's click rate so far, smoothed toward the overall one."""

    def __init__(self, schema: Schema) -> None:
        self._field = schema.fields.index(schema.item)
        self._table = Table({"counts": Column(2)})
        self._overall = np.zeros(2)

    def score(self, impressions: Events, served: np.ndarray) -> np.ndarray:
        rows = self._table.find(impressions.samples.ids(self._field))
        shown, clicked = np.where(rows != ABSENT, self._table["counts"].numpy()[rows].T, 0)
        overall = (self._overall[1] + 0.5) / (self._overall[0] + 1)
        rate = (clicked + _PRIOR_IMPRESSIONS * overall) / (shown + _PRIOR_IMPRESSIONS)
        return np.log(rate / (1 - rate)).astype(np.float32)

    def learn(self, samples: Samples, labels: np.ndarray) -> None:
        self._overall += len(labels), labels.sum()
        ids = samples.ids(self._field)
        items, inverse = np.unique(ids[ids != 0], return_inverse=True)
        self._table.add(items[self._table.find(items) == ABSENT])
        counts = np.stack([np.bincount(inverse), np.bincount(inverse, labels[ids != 0])], axis=1)
        self._table["counts"].numpy()[self._table.find(items)] += counts


class Logistic:
    """river's logistic regression, on the same features without live rates."""

    def __init__(self, schema: Schema, rate: float = 0.1) -> None:
        from river import linear_model, optim  # it takes a second, which other replays need not spend

        self._fields, self._scaled = len(schema.features), schema.architecture.shape.scaled
        self._model = linear_model.LogisticRegression(optim.AdaGrad(rate))

    def _rows(self, samples: Samples) -> Iterator[dict[Hashable, float]]:
        own = samples.combine(np.array([[field, -1] for field in range(self._fields)]))
        own, numbers = own.split_numbers(self._scaled)
        scales = np.ones(own.lengths.shape)
        scales[:, list(self._scaled)] = numbers
        keys, values = own.keys.tolist(), scales.reshape(-1).repeat(own.lengths.reshape(-1)).tolist()
        starts = own.row_starts.tolist()
        return (dict(zip(keys[a:b], values[a:b], strict=True)) for a, b in pairwise(starts))

    def score(self, impressions: Events, served: np.ndarray) -> np.ndarray:
        rates = np.array([self._model.predict_proba_one(row)[True] for row in self._rows(impressions.samples)])
        rates = rates.clip(1e-7, 1 - 1e-7)
        return np.log(rates / (1 - rates)).astype(np.float32)

    def learn(self, samples: Samples, labels: np.ndarray) -> None:
        for row, label in zip(self._rows(samples), labels.tolist(), strict=True):
            self._model.learn_one(row, label)

"""freshrank's networks as a river classifier."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from river import base

from models.config import Architecture, Shape, TrainConfig
from models.hashing import name_key
from models.learner import Learner
from models.samples import Samples
from streamer.decoding.encoder import MAX_LIST_LENGTH, encode_feature
from streamer.metrics import sigmoid


class ClickClassifier(base.Classifier):
    """A binary classifier on any of freshrank's networks.

    A float is a numeric feature, a list, tuple or set is multi-valued, and anything else is categorical.

    Parameters
    ----------
    model
        The network's name.
    dim
        The size of an embedding.
    layers
        The sizes of the hidden layers.
    fields
        How many features get a field of their own, as they first appear. Later ones share those fields.
    batch_size
        `learn_one` collects this many samples, and then takes one step.
    seed
        Decides the first weights.

    Examples
    --------
    >>> model = ClickClassifier("fm", batch_size=1)
    >>> for _ in range(20):
    ...     model.learn_one({"user": "ada", "item": 1, "price": 9.5}, True)
    ...     model.learn_one({"user": "ada", "item": 2, "price": 80.0}, False)
    >>> model.predict_one({"user": "ada", "item": 1, "price": 9.5})
    True
    """

    def __init__(
        self, model: str = "deepfm", dim: int = 16, layers: tuple[int, ...] = (128, 64), fields: int = 32,
        batch_size: int = 32, seed: int = 0,
    ) -> None:  # fmt: skip
        self.model, self.dim, self.layers, self.fields = model, dim, layers, fields
        self.batch_size, self.seed = batch_size, seed
        self._learner = self._new_learner()
        self._places: dict[str, int] = {}
        self._pending: list[tuple[Samples, bool]] = []

    def _new_learner(self) -> Learner:
        config = TrainConfig(batch_size=self.batch_size, device="cpu", seed=self.seed, precision="float32")
        return Learner(Architecture(self.model, Shape(self.fields, self.dim, tuple(self.layers))), config)

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        for name in sorted(map(str, x)):
            if len(self._places) < self.fields:
                self._places.setdefault(name, len(self._places))
        self._pending.append((self._encode(x), bool(y)))
        if len(self._pending) >= self.batch_size:
            samples, labels = zip(*self._pending, strict=True)
            self._learner.fit(Samples.concat(samples), np.array(labels), now_ms=0)
            self._learner.evict(now_ms=0)
            self._learner.model.table.forget_changes()
            self._pending = []

    def predict_proba_one(self, x: Mapping[Any, Any], **_: Any) -> dict[Any, float]:
        probability = float(sigmoid(self._learner.model.logits(self._encode(x)))[0])
        return {False: 1 - probability, True: probability}

    def _encode(self, x: Mapping[Any, Any]) -> Samples:
        bags: list[list[int]] = [[] for _ in range(self.fields)]
        for name, value in sorted(((str(name), value) for name, value in x.items()), key=lambda item: item[0]):
            if name in self._places or len(self._places) == self.fields:
                bags[self._places.get(name, name_key(name) % self.fields)] += _keys(name, value)
        keys = np.array([key for bag in bags for key in bag], np.int64)
        return Samples(keys, np.array([list(map(len, bags))], np.uint16))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_learner": self._learner.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._learner = self._new_learner()
        self._learner.restore(state["_learner"])


def _keys(name: str, value: Any) -> list[int]:
    if isinstance(value, float | np.floating):
        return encode_feature(name, "numeric", pa.array([float(value)]), {})[0].tolist()
    values = sorted(map(str, value)) if isinstance(value, list | tuple | set) else [] if value is None else [str(value)]
    return encode_feature(name, "categorical", pa.array(values[:MAX_LIST_LENGTH], pa.string()), {})[0].tolist()

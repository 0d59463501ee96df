"""Keeps the live rates in the model's table, where they travel with each version."""

import numpy as np
import torch

from featurestore import rates
from models.hashing import mix_rows, name_key
from models.keymap import ABSENT
from models.learner import Learner
from models.model import Model
from models.samples import Samples
from models.table import Column
from streamer.training.schema import Schema

RATE_COLUMNS = {"counts": Column(rates.WIDTH), "counted_ms": Column(1, torch.int64)}
OVERALL = np.array([name_key("all impressions")])  # the key of the row that counts them


class LiveRates:
    def __init__(self, schema: Schema) -> None:
        self._subjects = schema.pairs(schema.rates)
        self._pairs = self._subjects[self._subjects[:, 1] >= 0]
        self._salts = np.array([name_key(name) for name in schema.rate_fields], np.int64)

    def attach(self, model: Model, samples: Samples) -> Samples:
        """The samples, with a field for each rate and count."""
        if not len(self._subjects):
            return samples
        subjects = samples.combine(self._subjects)
        table = model.rows_for(lambda: np.concatenate([OVERALL, subjects.keys]), *RATE_COLUMNS)
        overall = table.find(OVERALL)[0]
        if overall == ABSENT or not table.flat("counted_ms")[overall]:
            # Buckets that are alike for everyone would be learned as a bias, and vanish with the first labels.
            return samples.beside(Samples.empty(len(samples), len(self._salts)))
        rows = table.find(subjects.keys)
        buckets = rates.buckets(table["counts"].numpy(), table.flat("counted_ms"), rows, subjects.lengths, overall)
        keys = mix_rows(self._salts, buckets)
        return samples.beside(Samples(keys.reshape(-1), np.ones(keys.shape, np.uint16)))

    def count(self, learner: Learner, samples: Samples, labels: np.ndarray, now_ms: int) -> None:
        if not len(self._subjects):
            return
        group, table = learner.model.group, learner.model.table
        (own,) = group.to_owners(np.concatenate([OVERALL, OVERALL, samples.combine(self._pairs).keys]))
        learner.claim_rows(own, now_ms)
        subjects = samples.combine(self._subjects)
        keys, clicked = group.to_owners(
            np.concatenate([subjects.keys, OVERALL.repeat(len(labels))]),
            np.concatenate([labels.repeat(np.diff(subjects.row_starts)), labels]),
        )
        # Training admits the features' own ids. Doing it here too would count one sighting as two.
        rows = learner.claim_rows(keys, now_ms, admit=False)
        rates.observe(table["counts"].numpy(), table.flat("counted_ms"), rows, clicked, now_ms)

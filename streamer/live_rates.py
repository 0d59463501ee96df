"""Keeps the live rates in the model's table, where they travel with each version."""

import numpy as np
import torch

from featurestore import rates
from models.hashing import mix_rows, name_key
from models.keymap import ABSENT
from models.learner import Learner
from models.samples import Samples
from models.table import Column, Table
from streamer.schema import Schema

RATE_COLUMNS = {"counts": Column(rates.WIDTH), "counted_ms": Column(1, torch.int64)}
OVERALL = np.array([name_key("all impressions")])  # the key of the row that counts them


class LiveRates:
    def __init__(self, schema: Schema) -> None:
        self._subjects = schema.pairs(schema.rates)
        self._pairs = self._subjects[self._subjects[:, 1] >= 0]
        self._salts = np.array([name_key(name) for name in schema.rate_fields], np.int64)

    def attach(self, table: Table, samples: Samples) -> Samples:
        """The samples, with a field for each rate and count."""
        if not len(self._subjects):
            return samples
        overall = table.find(OVERALL)[0]
        if overall == ABSENT:
            # Buckets that are alike for everyone would be learned as a bias, and vanish with the first labels.
            return samples.beside(Samples.empty(len(samples), len(self._salts)))
        subjects = samples.combine(self._subjects)
        rows = table.find(subjects.keys)
        buckets = rates.buckets(table["counts"].numpy(), table.flat("counted_ms"), rows, subjects.lengths, overall)
        keys = mix_rows(self._salts, buckets)
        return samples.beside(Samples(keys.reshape(-1), np.ones(keys.shape, np.uint16)))

    def count(self, learner: Learner, samples: Samples, labels: np.ndarray, now_ms: int) -> None:
        if not len(self._subjects):
            return
        learner.claim_rows(np.concatenate([OVERALL, OVERALL, samples.combine(self._pairs).keys]), now_ms)
        subjects = samples.combine(self._subjects)
        # Training admits the features' own ids. Doing it here too would count one sighting as two.
        rows = learner.claim_rows(np.concatenate([subjects.keys, OVERALL.repeat(len(labels))]), now_ms, admit=False)
        clicked = np.concatenate([labels.repeat(np.diff(subjects.row_starts)), labels])
        table = learner.model.table
        rates.observe(table["counts"].numpy(), table.flat("counted_ms"), rows, clicked, now_ms)

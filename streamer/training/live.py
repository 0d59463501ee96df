"""The live version. The loop and the ranker both score with this class."""

import numpy as np
import torch

from models.group import ALONE, Group
from models.model import Model
from models.samples import Samples
from streamer.training.live_rates import RATE_COLUMNS, LiveRates
from streamer.training.schema import Schema


class LiveModel:
    def __init__(self, schema: Schema, device: torch.device, group: Group = ALONE) -> None:
        self.schema = schema
        self.model = Model(schema.architecture, device, shared=RATE_COLUMNS, group=group)
        self.rates = LiveRates(schema)

    def score(self, samples: Samples) -> tuple[Samples, np.ndarray]:
        """The samples with their live rates, and their logits. Before a first version, those are 0."""
        rated = self.rates.attach(self.model, samples)
        if not self.model.group.total(len(self.model.table)):
            return rated, np.zeros(len(samples), np.float32)
        return rated, self.model.logits(self.schema.with_crosses(rated))

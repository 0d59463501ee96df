"""What a model was built for. It travels in every snapshot and version."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue

from featurestore.rates import bucket_names
from models.config import Architecture, Shape
from models.networks import CROSSING_NETWORKS
from models.samples import Samples
from streamer.config import Config, Kind


class Schema(BaseModel):
    """A network's fields are the features by name, then the live rates, then the crosses."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    features: dict[str, Kind]
    user: str
    item: str
    rates: tuple[tuple[str, ...], ...]
    crosses: tuple[tuple[str, str], ...]
    model: str
    dim: int
    layers: tuple[int, ...]
    options: dict[str, JsonValue]

    @classmethod
    def of(cls, config: Config) -> "Schema":
        rates = config.rates
        if isinstance(rates, bool):
            rates = ((config.user,), (config.item,)) if rates else ()
        return cls(
            features=config.kinds,
            user=config.user,
            item=config.item,
            rates=tuple(sorted({tuple(sorted(subject)) for subject in rates})),
            crosses=_crosses(config) if config.model.name in CROSSING_NETWORKS else (),
            model=config.model.name,
            dim=config.model.dim,
            layers=config.model.layers,
            options=config.model.model_extra or {},
        )

    @property
    def rate_fields(self) -> list[str]:
        return [name for subject in self.rates for name in bucket_names(" x ".join(subject))]

    @property
    def fields(self) -> list[str]:
        """The fields that have an embedding."""
        return [*self.features, *self.rate_fields]

    @property
    def architecture(self) -> Architecture:
        fields = self.fields
        shape = Shape(
            len(fields),
            self.dim,
            self.layers,
            len(self.crosses),
            fields.index(self.user),
            fields.index(self.item),
        )
        return Architecture(self.model, shape, dict(self.options))

    def pairs(self, groups: tuple[tuple[str, ...], ...]) -> np.ndarray:
        """Groups of one or two features, as `Samples.combine` takes them."""
        names = list(self.features)
        return np.array([[*map(names.index, group), -1][:2] for group in groups], np.int64).reshape(-1, 2)

    @cached_property
    def _cross_pairs(self) -> list[list[int]]:
        return self.pairs(self.crosses).tolist()

    def with_crosses(self, samples: Samples) -> Samples:
        return samples.beside(samples.combine(np.array(self._cross_pairs))) if self.crosses else samples


def _crosses(config: Config) -> tuple[tuple[str, str], ...]:
    """By default: the user with the item's features and the rest, and the item with multi-valued features."""
    crosses = config.model.crosses
    if crosses is None:
        kinds = config.kinds
        crosses = (
            *((config.user, name) for name in kinds if name != config.user and kinds[name] != "numeric"),
            *((config.item, name) for name in kinds if kinds[name] == "multi"),
        )
    return tuple(sorted({(min(pair), max(pair)) for pair in crosses}))

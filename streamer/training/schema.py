"""What a model was built for. It travels in every snapshot and version."""

import inspect
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError

from featurestore.rates import bucket_names
from models.config import Architecture, Shape
from models.networks import USER_AND_ITEM_ONLY, WITH_CROSSES, network_class
from models.samples import Samples
from streamer.config.sections import ModelConfig
from streamer.config.settings import Config
from streamer.config.types import Kind
from streamer.errors import UserError, suggestion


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
        rates = config.model.name not in USER_AND_ITEM_ONLY and config.rates
        if isinstance(rates, bool):
            rates = ((config.user,), (config.item,)) if rates else ()
        return cls(
            features=config.kinds,
            user=config.user,
            item=config.item,
            rates=tuple(sorted({tuple(sorted(subject)) for subject in rates})),
            crosses=_crosses(config) if config.model.name in WITH_CROSSES else (),
            model=config.model.name,
            dim=config.model.dim,
            layers=config.model.layers,
            options=_options(config),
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
            fields=len(fields),
            dim=self.dim,
            layers=self.layers,
            wide_fields=len(self.crosses),
            user=fields.index(self.user),
            item=fields.index(self.item),
            scaled=tuple(fields.index(name) for name, kind in self.features.items() if kind == "scaled"),
        )
        return Architecture(self.model, shape, {name: self._typed_option(name) for name in self.options})

    def _typed_option(self, name: str) -> Any:
        """An option is kept as the config spelt it. The network's signature gives it its type."""
        parameters = dict(list(inspect.signature(network_class(self.model), eval_str=True).parameters.items())[1:])
        if name not in parameters:
            known = [*ModelConfig.model_fields, *parameters]
            raise UserError(f"unknown key 'model.{name}' for {self.model}; {suggestion(name, known)}")
        kind, default = parameters[name].annotation, parameters[name].default
        if kind is inspect.Parameter.empty:
            kind = Any if default in (None, inspect.Parameter.empty) else type(default)
        try:
            return TypeAdapter(kind).validate_python(self.options[name])
        except ValidationError as error:
            raise UserError(f"model.{name} is {self.options[name]!r}: {error.errors()[0]['msg']}") from None

    def pairs(self, groups: tuple[tuple[str, ...], ...]) -> np.ndarray:
        """Groups of one or two features, as `Samples.combine` takes them."""
        names = list(self.features)
        return np.array([[*map(names.index, group), -1][:2] for group in groups], np.int64).reshape(-1, 2)

    @cached_property
    def _cross_pairs(self) -> list[list[int]]:
        return self.pairs(self.crosses).tolist()

    def with_crosses(self, samples: Samples) -> Samples:
        return (
            samples.beside(samples.combine(np.array(self._cross_pairs))) if self.crosses and len(samples) else samples
        )


def _options(config: Config) -> dict[str, JsonValue]:
    pretrained = config.model.name == "fnn" and config.model.start_from
    return {**({"pretrain_rows": 0} if pretrained else {}), **(config.model.model_extra or {})}


def _crosses(config: Config) -> tuple[tuple[str, str], ...]:
    """By default: the user with the item's features and the rest, and the item with multi-valued features."""
    crosses = config.model.crosses
    if crosses is None:
        kinds = config.kinds
        crosses = (
            *((config.user, name) for name in kinds if name != config.user and kinds[name] in ("categorical", "multi")),
            *((config.item, name) for name in kinds if kinds[name] == "multi"),
        )
    return tuple(sorted({(min(pair), max(pair)) for pair in crosses}))

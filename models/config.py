"""Settings of the model and its training. Importing this does not import torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

SCORING_ROWS = 512  # at a time, on a CPU


class ModelError(Exception):
    """A setting does not fit the model or the machine. The message is meant for the user."""


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < float("inf"):
            raise ValueError(f"{name} must be above 0, not {value}")


@dataclass(frozen=True)
class Shape:
    """What a network is built for. Fields are known by position."""

    fields: int
    dim: int = 16
    layers: tuple[int, ...] = (128, 64)
    wide_fields: int = 0  # crosses: they follow the other fields, and have a first-order weight alone
    user: int = 0
    item: int = 1
    scaled: tuple[int, ...] = ()  # fields whose embedding is multiplied by a number


@dataclass(frozen=True)
class Architecture:
    """A network by name, with the keyword arguments of its class."""

    name: str
    shape: Shape
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainConfig:
    batch_size: int = 256
    device: str = "auto"
    seed: int = 0
    threads: int | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    weight_rate: float = 0.1
    embedding_rate: float = 0.02
    dense_rate: float = 0.001
    weight_optimizer: Literal["adagrad", "ftrl"] = "adagrad"
    ftrl_l1: float = 1.0
    negative_rate: float = 1.0

    def __post_init__(self) -> None:
        require_positive(
            batch_size=self.batch_size,
            threads=1 if self.threads is None else self.threads,
            weight_rate=self.weight_rate,
            embedding_rate=self.embedding_rate,
            dense_rate=self.dense_rate,
            ftrl_l1=self.ftrl_l1,
        )
        if not 0 < self.negative_rate <= 1:
            raise ValueError(f"negative_rate must be above 0 and at most 1, not {self.negative_rate}")
        if not 0 <= self.seed < 2**63:
            raise ValueError(f"seed must be from 0 to 2^63 - 1, not {self.seed}")

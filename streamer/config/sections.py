"""The sections of a config, with their defaults."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, ConfigDict, Field, model_validator

from models.networks import NETWORKS
from streamer.config.types import Duration, Name, Names, Place, Section, Topic, listed
from streamer.errors import suggestion
from streamer.units import parse_duration_ms


class StreamConfig(Section):
    topic: Topic | None = None
    time: Name
    time_format: Name | None = None
    optional: Names = ()
    key: Names = ()
    where: dict[Name, Annotated[Names, Field(min_length=1)]] = {}
    columns: Names = ()


class ImpressionsConfig(StreamConfig):
    slate: Name | None = None
    label: Name | None = None


class ReadingConfig(Section):
    """The keys of `kafka` that are not the client's."""

    model_config = ConfigDict(extra="ignore")

    client: Literal["kafka-python", "librdkafka"] = "kafka-python"
    readers: int | None = Field(default=None, ge=1, le=64)


class JoinConfig(Section):
    key: Annotated[Names, Field(min_length=1)]
    window_ms: Duration = Field(alias="window", gt=0)
    lateness_ms: Duration = Field(alias="lateness", default=parse_duration_ms("10s"))
    idle_ms: Duration = Field(alias="idle", default=parse_duration_ms("30s"), gt=0)
    labels: Literal["wait", "eager"] = "wait"


class FeastConfig(Section):
    repo: Path
    service: Name | None = None
    delay_ms: Duration = Field(alias="delay", default=0)
    cache_ms: Duration = Field(alias="cache", default=parse_duration_ms("30s"))
    entities: dict[Name, Name] = {}


class ModelConfig(Section):
    """Keys beyond these are the options of the chosen network."""

    model_config = ConfigDict(extra="allow")

    name: str = "deepfm"
    dim: int = Field(default=16, ge=1, le=1024)
    layers: Annotated[tuple[Annotated[int, Field(ge=1, le=16_384)], ...], BeforeValidator(listed)] = (128, 64)
    crosses: tuple[tuple[Name, Name], ...] | None = None
    start_from: Place | None = None
    start_version: int | None = None

    @model_validator(mode="after")
    def _known_name(self) -> Self:
        if self.name not in NETWORKS and ":" not in self.name:
            raise ValueError(f"there is no model named {self.name!r}; {suggestion(self.name, NETWORKS)}")
        return self


class IdsConfig(Section):
    memory: ByteSize = Field(default=ByteSize(4 * 2**30), ge=2**16)
    expire_after_ms: Duration = Field(alias="expire_after", default=parse_duration_ms("30d"), ge=60_000)


class PublishConfig(Section):
    topic: Topic = "model-versions"
    every_ms: Duration = Field(alias="every", default=parse_duration_ms("1m"), gt=0)
    keep: int = Field(default=100, ge=1)


class RejectsConfig(Section):
    topic: Topic = "freshrank-rejects"


class SnapshotConfig(Section):
    every_ms: Duration = Field(alias="every", default=parse_duration_ms("5m"), gt=0)
    keep: int = Field(default=3, ge=2)

"""A whole config, and the rules between its sections. `streamer.config.file` reads one from YAML."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from models.config import TrainConfig
from models.networks import USER_AND_ITEM_ONLY
from streamer.config.listeners import MonitorConfig, ServeConfig
from streamer.config.sections import (
    FeastConfig,
    IdsConfig,
    ImpressionsConfig,
    JoinConfig,
    ModelConfig,
    PublishConfig,
    ReadingConfig,
    RejectsConfig,
    SnapshotConfig,
    StreamConfig,
)
from streamer.config.types import Kind, Name, Names, Place, Section
from streamer.errors import suggestion
from streamer.secret import Url

TELL_APART = "so a field must tell them apart, as in impressions.where: {type: view} and clicks.where: {type: click}"
ROW, POSITION = "_row", "_position"  # fields that freshrank fills in: of a row in its file, and of an item in its slate


def _for_the_client(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in ReadingConfig.model_fields}


class Config(Section):
    kafka: Annotated[dict[str, Any], AfterValidator(_for_the_client)] = {}
    reading: ReadingConfig = Field(alias="kafka", default=ReadingConfig())
    impressions: ImpressionsConfig
    clicks: StreamConfig
    join: JoinConfig
    user: Name
    item: Name
    features: dict[Name, Kind]
    feast: FeastConfig | None = None
    rates: bool | tuple[Annotated[Names, Field(min_length=1, max_length=2)], ...] = True
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    ids: IdsConfig = IdsConfig()
    publish: PublishConfig = PublishConfig()
    rejects: RejectsConfig = RejectsConfig()
    snapshot: SnapshotConfig = SnapshotConfig()
    state: Place = "state"
    state_options: dict[str, Any] = {}
    serve: ServeConfig = ServeConfig()
    monitor: MonitorConfig = MonitorConfig()
    _folder: Path = PrivateAttr(Path())

    @property
    def folder(self) -> Path:
        """The config file's."""
        return self._folder

    def within(self, folder: Path) -> Self:
        """With every relative path taken from `folder`."""

        def place(location: str) -> str:
            return Url(location) if "://" in location else str(folder / Path(location).expanduser())

        files = {
            key: place(path) for key, path in self.kafka.items() if key.startswith("ssl_") and key.endswith("file")
        }
        start_from = self.model.start_from and place(self.model.start_from)
        placed = self.model_copy(
            update={
                "state": place(self.state),
                "feast": self.feast and self.feast.model_copy(update={"repo": Path(place(str(self.feast.repo)))}),
                "kafka": self.kafka | files,
                "model": self.model.model_copy(update={"start_from": start_from}),
            }
        )
        placed._folder = folder
        return placed

    @property
    def kinds(self) -> dict[str, Kind]:
        """The features that the model uses, by name. The user and the item need not be listed."""
        kinds: dict[str, Kind] = {self.user: "categorical", self.item: "categorical", **self.features}
        used = (self.user, self.item) if self.model.name in USER_AND_ITEM_ONLY else kinds
        return {name: kinds[name] for name in sorted(used)}

    @property
    def number_features(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in ("numeric", "scaled")]

    @property
    def streams(self) -> dict[str, StreamConfig]:
        return {"impressions": self.impressions, "clicks": self.clicks}

    def key_of(self, stream: str) -> tuple[str, ...]:
        return self.streams[stream].key or self.join.key

    @property
    def shares_a_topic(self) -> bool:
        return self.clicks.topic is not None and self.clicks.topic == self.impressions.topic

    @property
    def topics(self) -> list[str]:
        events = dict.fromkeys(stream.topic for stream in self.streams.values() if stream.topic)
        return [*events, self.publish.topic, self.rejects.topic]

    @model_validator(mode="before")
    @classmethod
    def _clicks_from_the_label(cls, settings: Any) -> Any:
        """A labelled row is its own click, so such a file needs neither a key nor a time."""
        impressions, join = settings.get("impressions"), settings.get("join", {})
        if not (isinstance(impressions, dict) and isinstance(join, dict) and impressions.get("label")):
            return settings
        impressions = {"time": ROW, **impressions}
        clicks = {name: impressions[name] for name in ("time", "key") if name in impressions}
        return {**settings, "impressions": impressions, "clicks": clicks, "join": {"key": ROW, "window": "1s", **join}}

    @model_validator(mode="after")
    def _streams_fit(self) -> Self:
        for name in (name for name in self.streams if len(self.key_of(name)) != len(self.join.key)):
            raise ValueError(f"{name}.key must name as many fields as join.key, in the same order")
        if self.impressions.label in (*self.features, self.user, self.item):
            raise ValueError(f"{self.impressions.label!r} is the label, so it cannot be a feature")
        if self.shares_a_topic and not self.told_apart:
            raise ValueError(f"impressions and clicks are both on topic {self.clicks.topic!r}, {TELL_APART}")
        return self

    @property
    def told_apart(self) -> bool:
        """Can no event pass for both an impression and a click?"""
        shown, clicked = self.impressions.where, self.clicks.where
        return any(set(values).isdisjoint(clicked[name]) for name, values in shown.items() if name in clicked)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kinds = self.features | self.kinds
        if self.user == self.item:
            raise ValueError(f"user and item are both {self.user!r}")
        for name in (self.user, self.item):
            if kinds[name] != "categorical":
                raise ValueError(f"features.{name} must be categorical, as it is the user or the item")
        for name in kinds:
            if ":" in name and self.feast is None:
                raise ValueError(f"features.{name} comes from Feast, so feast.repo must be set")
        groups = {
            "rates": () if isinstance(self.rates, bool) else self.rates,
            "model.crosses": self.model.crosses,
        }
        for setting, group in groups.items():
            for name in (name for names in group or () for name in names):
                if name not in kinds:
                    raise ValueError(f"{setting} names {name!r}, which is no feature; {suggestion(name, kinds)}")
                if kinds[name] == "scaled":
                    raise ValueError(f"{setting} names {name!r}, which is scaled and so has no ids; make it numeric")
        topics = self.topics
        for topic in (topic for topic in topics if topics.count(topic) > 1):
            raise ValueError(f"topic {topic!r} is named twice; events, publish and rejects each need their own")
        return self

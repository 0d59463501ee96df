"""What the reading process does, for the daemon and for a replay."""

from collections.abc import Callable, Iterator
from typing import Any

from featurestore.lookup import TrainingLookup
from streamer.alarms import log
from streamer.config import Config
from streamer.encoding import Encoder
from streamer.intake import Intake, Mode, Stretch, decoders_for
from streamer.kafka_source import KafkaSource


def read_topics(
    config: Config, mode: Mode, skip_lost: bool, state: dict[str, Any] | None, stopping: Callable[[], bool]
) -> Iterator[Stretch]:
    decoders = decoders_for(config, Encoder(config.kinds, config.feast, TrainingLookup))
    fields = {stream: decoder.fields for stream, decoder in decoders.items()}
    offsets = state["offsets"] if state else None
    source = KafkaSource(config, fields, offsets, follow=mode is Mode.FOLLOW, skip_lost=skip_lost)
    log.info("reading %s", " and ".join(f"{n} partitions of {s}" for s, n in source.partitions().items()))
    yield from Intake(config, mode, decoders, source, stopping, state).stretches()

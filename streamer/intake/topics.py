"""What the daemon's reading process does."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from featurestore.lookup import TrainingLookup
from streamer.config.settings import Config
from streamer.decoding.decoder import open_decoders
from streamer.decoding.layout import topic_layouts
from streamer.intake.intake import Intake, Mode
from streamer.intake.stretch import Stretch
from streamer.kafka.source import KafkaSource
from streamer.logs import log
from streamer.team import join_readers


def read_topics(
    config: Config,
    mode: Mode,
    skip_lost: bool,
    state: dict[str, Any] | None,
    stopping: Callable[[], bool],
    token: str = "",
) -> Iterator[Stretch]:
    decoders = open_decoders(config, TrainingLookup)
    group = join_readers(token)
    offsets = state["offsets"] if state else None
    from_ms = state["seen"]["before_ms"] if state and not offsets else None  # the state is a replay's
    layouts = topic_layouts(config, decoders)
    source = KafkaSource(
        config, layouts, offsets, follow=mode is Mode.FOLLOW, skip_lost=skip_lost, from_ms=from_ms, group=group
    )
    log.info("reading %s", " and ".join(f"{n} partitions of {s}" for s, n in source.partitions().items()))
    with closing(source):
        yield from Intake(config, mode, decoders, source, stopping, state, group).stretches()

"""Tells the consumer group how far the last snapshot has read."""

from contextlib import closing

from kafka import OffsetAndMetadata, TopicPartition

from models.group import Group
from streamer.config.settings import Config
from streamer.errors import UnavailableError
from streamer.kafka.clients import TIMEOUT_MS, Kafka, topic_of
from streamer.kafka.source import Offsets
from streamer.logs import log


def commit_offsets(config: Config, offsets: Offsets, group: Group) -> None:
    """For lag monitors alone, so a failure is only logged: the snapshot's offsets are the truth."""
    kafka = Kafka(config)
    positions = {
        TopicPartition(topic_of(config, stream), number): OffsetAndMetadata(offset, "", -1)
        for stream in offsets
        for number, offset in list(enumerate(offsets[stream]))[group.rank :: group.size]
    }
    if not positions:
        return
    try:
        with kafka.reaching("commit the offsets"), closing(kafka.consumer(group_id=kafka.group)) as consumer:
            consumer.assign(list(positions))
            consumer.commit(positions, TIMEOUT_MS)
    except UnavailableError as error:
        log.warning("%s", error)

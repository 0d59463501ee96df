"""Sends the simulated shop's events to the topics."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from ops.simulator import Shop
from streamer.config.settings import Config
from streamer.kafka.clients import Kafka, topic_of


class Traffic:
    """Each step is `step_ms` of the shop's time, with `impressions` in it. Missing topics are created."""

    def __init__(self, config: Config, shop: Shop, opening_ms: int, step_ms: int, impressions: int) -> None:
        self._config, self._shop, self._kafka = config, shop, Kafka(config)
        self.now_ms, self._step_ms, self._impressions = opening_ms, step_ms, impressions
        self._coming_clicks = shop.events(0, 1, 0)[1]
        for stream in config.streams:
            self._kafka.create_topic(topic_of(config, stream), partitions=4)
        self._producer = self._kafka.producer(linger_ms=20, batch_size=1 << 17)

    def next_step(self) -> tuple[pa.Table, pa.Table]:
        impressions, clicks = self._shop.events(self.now_ms, self.now_ms + self._step_ms, self._impressions)
        return impressions.drop_columns(["segment", "category"]), clicks  # those two come from Feast

    def send_a_step(self) -> None:
        impressions, clicks = self.next_step()
        self.now_ms += self._step_ms
        clicks, due = pa.concat_tables([self._coming_clicks, clicks]).sort_by("ts"), pc.field("ts") < self.now_ms
        self._coming_clicks = clicks.filter(~due)
        with self._kafka.reaching("write the shop's events"):
            for stream, events in (("impressions", impressions), ("clicks", clicks.filter(due))):
                for event in events.to_pylist():
                    key, value = event["impression_id"].encode(), json.dumps(event).encode()
                    self._producer.send(topic_of(self._config, stream), value, key)
            self._producer.flush(30)

    def close(self) -> None:
        self._producer.close(timeout=1)

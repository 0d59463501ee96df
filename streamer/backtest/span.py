"""The stretch of time that a replay covers."""

from typing import NamedTuple

from streamer.config.settings import Config
from streamer.events import END_OF_TIME, START_OF_TIME


class Span(NamedTuple):
    from_ms: int = START_OF_TIME
    to_ms: int = END_OF_TIME  # exclusive

    def of(self, config: Config, stream: str) -> "Span":
        """The times of a stream's events that matter to the impressions in this span."""
        if stream == "impressions":
            return self
        return Span(self.from_ms - config.join.lateness_ms, self.to_ms + config.join.window_ms)


ALL_TIME = Span()

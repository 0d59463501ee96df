"""What the intake needs from a source of events."""

from collections.abc import Sequence
from typing import Any, Protocol

from streamer.decoding.decoder import Block, Reject
from streamer.intake.timeline import Partitions


class Source(Protocol):
    clicks_whole_ms: int  # clicks from before this may have been deleted unread

    def partitions(self) -> dict[str, int]:
        """How many each stream has."""

    def read(self, paused: Partitions) -> list[Block]:
        """The next rows of the partitions that are not paused. It waits only briefly."""

    def ended(self) -> Partitions:
        """This worker's partitions that are known to have been read to their end."""

    def backlog(self) -> dict[str, list[int]]:
        """How many rows each partition has left, as far as is known."""

    def reject(self, rejects: Sequence[Reject]) -> None:
        """Keep them safely before returning."""

    def offsets(self) -> Any:
        """Where to go on reading."""

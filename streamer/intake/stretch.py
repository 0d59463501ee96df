"""What the reading process hands to the loop."""

from dataclasses import dataclass, field
from typing import Any

from streamer.alarms import Alarms
from streamer.counts import Counts
from streamer.events import START_OF_TIME, Events


@dataclass
class ReaderStatus:
    """For people and monitors. No result depends on it."""

    backlog: dict[str, list[int]] = field(default_factory=dict)  # unread rows, by stream and partition
    clocks_ms: dict[str, list[int]] = field(default_factory=dict)  # START_OF_TIME with too few events yet
    holder: tuple[str, int] | None = None  # the stream and partition that hold time back
    waiting: int = 0  # events that are read but not yet due
    feast: dict[str, dict[str, int]] = field(default_factory=dict)  # each view's `View.usage`
    example_keys: dict[str, str | None] = field(default_factory=dict)  # a recent join key of each stream


@dataclass
class Stretch:
    """All events that take effect from the previous stretch's end to before `until_ms`."""

    impressions: Events
    clicks: Events
    until_ms: int
    counts: Counts  # of all that has been read, due or not
    caught_up: bool
    alarms: Alarms
    checkpoint: dict[str, Any] | None  # the intake's state just after these events, when a snapshot is due
    status: ReaderStatus = field(default_factory=ReaderStatus)
    clicks_whole_ms: int = START_OF_TIME  # as the source's
    last: bool = False  # no later stretch has a checkpoint

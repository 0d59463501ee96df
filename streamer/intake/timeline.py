"""Merges the partitions of both topics into one stream in event time, a whole number of ticks at a time."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from streamer.alarms import Alarms
from streamer.config.settings import Config
from streamer.events import END_OF_TIME, START_OF_TIME, EventQueue, Events
from streamer.intake.clocks import BUSY_WAIT_S, TopicClocks
from streamer.units import format_time

READ_AHEAD_EVENTS = 200_000
_STANDSTILL_S = 120

Partitions = Mapping[str, Collection[int]]  # by stream


class Timeline:
    def __init__(self, config: Config, alarms: Alarms) -> None:
        self._alarms = alarms
        self._lateness_ms, self._tick_ms = config.join.lateness_ms, config.publish.every_ms
        self.clocks = {name: TopicClocks(self._lateness_ms, config.join.idle_ms) for name in config.streams}
        self._queues = {name: EventQueue() for name in config.streams}
        self.until_ms = START_OF_TIME  # all that was due before this has been taken
        self.waiting_elsewhere = 0  # events in the timelines of other workers
        self._standstill = START_OF_TIME - 1, 0.0  # the slowest clock, and the wall time that it got there

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def push(self, stream: str, events: Events) -> None:
        # An excused partition may return behind the loop.
        self._queues[stream].push(events.but(due_ms=np.maximum(events.due_ms, self.until_ms)))

    def excuse(self, ended: Partitions, now: float, wait_s: float, busy_wait_s: float = BUSY_WAIT_S) -> None:
        for stream, clocks in self.clocks.items():
            overdue = clocks.excuse(ended[stream], now, wait_s, busy_wait_s)
            message = f"partitions {overdue} of {stream} were busy and went silent; time waits up to ten minutes"
            self._alarms.update(f"{stream}_partition_silent", message if overdue else None)

    def _clock_ms(self, finished: Collection[str]) -> int:
        return min((c.clock_ms for name, c in self.clocks.items() if name not in finished), default=END_OF_TIME)

    def take_due(self, finished: Collection[str] = ()) -> tuple[Events, Events]:
        """The impressions and clicks of every tick that is complete. `finished` streams will have no more."""
        clock_ms = self._clock_ms(finished)
        if clock_ms != END_OF_TIME:
            clock_ms = (clock_ms - self._lateness_ms) // self._tick_ms * self._tick_ms
        self.until_ms = max(self.until_ms, clock_ms)
        impressions, clicks = (queue.pop_before(self.until_ms) for queue in self._queues.values())
        return impressions, clicks

    def too_far_ahead(self, finished: Collection[str] = ()) -> dict[str, list[int]]:
        """Once enough is buffered: the partitions that the next tick does not need."""
        needed_ms = END_OF_TIME
        if len(self) + self.waiting_elsewhere > READ_AHEAD_EVENTS:
            tick = max(self._clock_ms(finished) - self._lateness_ms, self.until_ms) // self._tick_ms
            needed_ms = (tick + 1) * self._tick_ms + self._lateness_ms
        return {name: np.flatnonzero(c.clocks >= needed_ms).tolist() for name, c in self.clocks.items()}

    def watch_for_standstill(self, now: float) -> None:
        """Raise an alarm when one topic's time has run far ahead of the loop's for minutes, as in a stalled feed."""
        newest_ms = max(int(clocks.clocks.max(initial=START_OF_TIME)) for clocks in self.clocks.values())
        slowest_ms = self._clock_ms(())
        if slowest_ms > self._standstill[0] or newest_ms - slowest_ms < _STANDSTILL_S * 1000:
            self._standstill = slowest_ms, now
        stands = now - self._standstill[1] > _STANDSTILL_S
        self._alarms.update("time_stands_still", f"time is held back by {self.holder()}" if stands else None)

    def slowest(self) -> tuple[str, int] | None:
        """The stream and partition that hold time back."""
        stream, clocks = min(self.clocks.items(), key=lambda item: item[1].clock_ms)
        return (stream, clocks.slowest) if len(clocks.clocks) else None

    def holder(self) -> str:
        """The same in words."""
        stream, partition = self.slowest() or ("impressions", 0)
        clocks = self.clocks[stream]
        at = f"at {format_time(clocks.clock_ms)}" if clocks.clock_ms > START_OF_TIME else "with too few events yet"
        return f"partition {partition} of {stream}, {at}"

    def state(self) -> dict[str, Any]:
        return {
            "until_ms": self.until_ms,
            "clocks": {name: clocks.state() for name, clocks in self.clocks.items()},
            "queues": {name: queue.everything().state() for name, queue in self._queues.items()},
        }

    def restore(self, state: dict[str, Any], keep_timers: bool) -> None:
        self.until_ms = state["until_ms"]
        for name in self.clocks:
            self.clocks[name].restore(state["clocks"][name], keep_timers)
            self._queues[name].push(Events.from_state(state["queues"][name]))

"""Reads a source and hands the loop its events, a whole number of ticks at a time."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from models.group import ALONE, Group
from streamer.alarms import Alarms
from streamer.config.settings import Config
from streamer.counts import Counts
from streamer.decoding.absence import Absence
from streamer.decoding.decoder import Block, Decoder
from streamer.decoding.probation import Probation
from streamer.errors import UnavailableError
from streamer.events import START_OF_TIME, Events
from streamer.intake.clocks import BUSY_WAIT_S, News
from streamer.intake.seen import Seen
from streamer.intake.source import Source
from streamer.intake.stretch import ReaderStatus, Stretch
from streamer.intake.timeline import Partitions, Timeline
from streamer.logs import log
from streamer.retry import retry

A = TypeVar("A")
T = TypeVar("T")

_HEARTBEAT_S = 0.5
_PATIENCE_S = 60  # with an outage, in a run that is meant to end


class Mode(Enum):
    FOLLOW = "follow"  # until told to stop
    ONCE = "once"  # to the present end, keeping open windows
    DRAIN = "drain"  # to the present end, and then every window closes
    REPLAY = "replay"  # the same with one checkpoint alone, from files that have passed their probation


class Intake:
    """In a group, all work in rounds. They decide from what they have told each other, and so decide alike."""

    def __init__(
        self, config: Config, mode: Mode, decoders: dict[str, Decoder], source: Source,
        stopping: Callable[[], bool], state: dict[str, Any] | None = None, group: Group = ALONE,
    ) -> None:  # fmt: skip
        self._config, self._mode, self._decoders, self._source = config, mode, decoders, source
        self._stopping, self._group = stopping, group
        self._stopped, self._now, self._clicks_whole_ms = False, time.time(), START_OF_TIME
        self._partitions = dict.fromkeys(decoders, 0)
        self._ended: dict[str, set[int]] = {stream: set() for stream in decoders}
        self._alarms = Alarms()
        self._timeline = Timeline(config, self._alarms)
        self._counts: Counts = Counter(state["counts"] if state else {})
        if state:
            self._timeline.restore(state["timeline"], keep_timers=mode is Mode.ONCE)
        self._seen = Seen.from_state(state["seen"]) if state and state.get("seen") else None
        self._absence = Absence(self._alarms, config.impressions.optional, "impressions")
        self._probations = {}
        for name, stream in config.streams.items():
            fields = decoders[name].fields
            proven = fields if mode is Mode.REPLAY else state["proven"][name] if state else ()
            self._probations[name] = Probation(name, fields, [*stream.optional, *proven], config.impressions.slate)

    def stretches(self) -> Iterator[Stretch]:
        """The last one before any window is closed by force always has a checkpoint."""
        yield from self._read(closing=False)
        yield replace(self._stretch(checkpoint=True), last=True)
        if self._mode in (Mode.DRAIN, Mode.REPLAY) and not self._stopped:
            yield from self._read(closing=True)
        elif self._mode is Mode.ONCE and not self._stopped and len(self._finished()) < len(self._decoders):
            log.warning("stopped early, as time is held back by %s", self._timeline.holder())

    def _read(self, closing: bool) -> Iterator[Stretch]:
        snapshot_s = self._config.snapshot.every_ms / 1000
        snapshot_at, heartbeat_at = time.monotonic() + snapshot_s, 0.0
        while not self._stopped:
            blocks = self._next_blocks(self._timeline.too_far_ahead(self._finished() if closing else ()))
            now = time.monotonic()
            is_periodic = not closing and self._mode is not Mode.REPLAY
            snapshot_due, heartbeat_due = self._share(blocks, [is_periodic and now >= snapshot_at, now >= heartbeat_at])
            self._excuse_silent_partitions()
            before_ms = self._timeline.until_ms
            stretch = self._stretch(snapshot_due, self._finished() if closing else ())
            if stretch.until_ms > before_ms or snapshot_due or heartbeat_due:
                yield stretch
                heartbeat_at = now + _HEARTBEAT_S
                snapshot_at = time.monotonic() + snapshot_s if snapshot_due else snapshot_at
            if self._mode is not Mode.FOLLOW and self._is_done(closing):
                break
        for stream in self._finished() if not self._stopped else ():
            # One worker's few events may all be bad by chance.
            self._probations[stream].judge(caught_up=True, last_chance=self._group.size == 1)

    def _next_blocks(self, paused: Partitions) -> list[Block]:
        try:
            return [] if self._stopping() else self._patiently(self._source.read, paused, "kafka_down")
        except UnavailableError:
            if self._stopping():
                return []  # nothing is half read, so the state can still be saved
            raise

    def _share(self, blocks: list[Block], timers: list[bool]) -> list[bool]:
        """Send each event to its key's owner, and tell all how far this worker has come. Returns worker 0's timers."""
        self._grow(self._source.partitions())
        told = {
            "partitions": self._source.partitions(),
            "ended": self._source.ended(),
            "clicks_whole_ms": self._source.clicks_whole_ms,
            "stopping": self._stopping(),
            "now": time.time(),
            "timers": timers,
        }
        parcels: list[list[Any]] = [[] for _ in range(self._group.size)]
        for block in blocks:
            events, news = self._decode(block)
            for parcel, rows in zip(parcels, self._group.shares(events.key), strict=True):
                parcel.append((block.stream, news, events[rows].state()))
        everyone, received = zip(*self._group.exchange([(told, parcel) for parcel in parcels]), strict=True)
        self._now, self._stopped = everyone[0]["now"], any(each["stopping"] for each in everyone)
        self._ended = {stream: {n for each in everyone for n in each["ended"][stream]} for stream in self._ended}
        self._clicks_whole_ms = max(each["clicks_whole_ms"] for each in everyone)
        for each in everyone:
            self._grow(each["partitions"])
        for stream, news, state in chain.from_iterable(received):
            self._take_in(stream, Events.from_state(state), news)
        return everyone[0]["timers"]

    def _grow(self, partitions: Mapping[str, int]) -> None:
        for stream, count in partitions.items():
            self._partitions[stream] = max(self._partitions[stream], count)
            self._timeline.clocks[stream].grow(count)

    def _patiently(self, action: Callable[[A], T], argument: A, alarm: str) -> T:
        def give_up(waited_s: float) -> bool:
            return self._stopping() or (self._mode is not Mode.FOLLOW and waited_s > _PATIENCE_S)

        return retry(partial(action, argument), self._alarms, alarm, give_up)

    def _decode(self, block: Block) -> tuple[Events, News]:
        events, partitions, leading, rejects = self._patiently(self._decoders[block.stream].decode, block, "feast_down")
        self._counts.update(dict.fromkeys([block.stream, f"rejected_{block.stream}"], len(rejects)))
        self._probations[block.stream].watch(block, rejects)
        self._probations[block.stream].judge(caught_up=not any(self._source.backlog()[block.stream]), last_chance=False)
        if block.stream == "impressions":
            self._absence.watch(self._config.kinds, events.samples)
        if rejects:
            self._patiently(self._source.reject, rejects, "kafka_down")
        due_ms, news = self._timeline.clocks[block.stream].stamp(partitions, events.time_ms, leading)
        return events.but(due_ms=due_ms), news

    def _take_in(self, stream: str, events: Events, news: News) -> None:
        if len(news[0]):
            self._timeline.clocks[stream].hear(news, self._now)
        if self._seen:
            events = events.where(self._seen.is_new(stream, events))
        self._counts[stream] += len(events)
        self._timeline.push(stream, events)

    def _excuse_silent_partitions(self) -> None:
        # A run that ends cannot wait for a timer, and a finished log has no silence to wait out.
        wait_s = self._config.join.idle_ms / 1000 if self._mode is Mode.FOLLOW else 0
        busy_wait_s = 0 if self._mode in (Mode.DRAIN, Mode.REPLAY) else max(BUSY_WAIT_S, wait_s)
        self._timeline.excuse(self._ended, self._now, wait_s, busy_wait_s)

    def _finished(self) -> list[str]:
        """The streams whose every partition is at its end."""
        return [stream for stream, count in self._partitions.items() if len(self._ended[stream]) == count > 0]

    def _is_stuck(self) -> bool:
        """Is every partition at its end, or too far ahead to be read?"""
        ended, paused = self._ended, self._timeline.too_far_ahead()
        return all(len({*ended[name], *paused[name]}) == count for name, count in self._partitions.items())

    def _is_done(self, closing: bool) -> bool:
        return len(self._finished()) == len(self._decoders) if closing else self._is_stuck()

    def _stretch(self, checkpoint: bool, finished: Collection[str] = ()) -> Stretch:
        impressions, clicks = self._timeline.take_due(finished)
        self._timeline.waiting_elsewhere = self._group.total(len(self._timeline)) - len(self._timeline)
        stuck = self._mode is Mode.FOLLOW and self._is_stuck()
        if self._seen and self._timeline.until_ms > self._seen.last_ms + self._config.join.window_ms:
            self._seen = None
        self._timeline.watch_for_standstill(time.time())
        state = self._state() if checkpoint else None
        alarms, counts = copy.deepcopy(self._alarms), self._counts.copy()
        until_ms, whole_ms = self._timeline.until_ms, self._clicks_whole_ms
        return Stretch(impressions, clicks, until_ms, counts, stuck, alarms, state, self._status(), whole_ms)

    def _status(self) -> ReaderStatus:
        timeline, feast = self._timeline, self._decoders["impressions"].feast_usage()
        clocks_ms = {stream: clocks.clocks.tolist() for stream, clocks in timeline.clocks.items()}
        examples = {stream: decoder.example_key for stream, decoder in self._decoders.items()}
        return ReaderStatus(self._source.backlog(), clocks_ms, timeline.slowest(), len(timeline), feast, examples)

    def _state(self) -> dict[str, Any]:
        return {
            "offsets": self._source.offsets(),
            "timeline": self._timeline.state(),
            "counts": dict(self._counts),
            "seen": self._seen and self._seen.state(),
            "proven": {name: sorted(probation.proven) for name, probation in self._probations.items()},
        }

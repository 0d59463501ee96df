"""The event-time join of impressions and clicks."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from models.jit import kernel
from models.keymap import KeyMap, find_slot
from streamer.counts import Counts
from streamer.events import EventQueue, Events

# An open impression has a serial number, and a line of the ledger at that number modulo its length.
_TIME, _CLICKS, _EARLIER = 0, 1, 2  # _EARLIER: the serial of the one before it with its key, or -1
_RELEASED = -1  # in place of _CLICKS
_LATE, _DUPLICATE = -1, -2


class Joined(NamedTuple):
    released: Events  # the impressions whose windows closed
    clicks: np.ndarray  # how many each of those got
    opened: Events
    matches: int  # clicks that found their impression
    clicked: Events  # if asked for: open impressions that got their first click, due when it was


class Join:
    """An impression is open until `window_ms` after its time, inclusive, and is then released with its clicks.

    A click belongs to the first impression with its key that is still open when the click takes effect
    and that came at most `lateness_ms` after it. A click without one waits while one can still arrive.
    """

    def __init__(self, window_ms: int, lateness_ms: int, counts: Counts, report_clicked: bool = False) -> None:
        self._window_ms, self._lateness_ms = window_ms, lateness_ms
        self._counts = counts
        self._open = EventQueue()
        self._waiting_clicks = Events.empty()
        self._newest = KeyMap()  # the serial of each key's newest open impression
        self._ledger = np.empty((1024, 3), np.int64)
        self._oldest_serial = self._next_serial = 0
        self._report_clicked = report_clicked
        self._by_serial: deque[tuple[int, Events]] = deque()  # chunks of impressions, with their first serials

    def __len__(self) -> int:
        return len(self._open)

    @property
    def next_close_ms(self) -> int:
        return self._open.next_due_ms

    def advance(self, impressions: Events, clicks: Events, until_ms: int) -> Joined:
        """Take all events due before `until_ms`, in order."""
        opened = self._admit(impressions) if len(impressions) else impressions
        matches, clicked = self._match(Events.concat([self._waiting_clicks, clicks]), until_ms)
        released = self._open.pop_before(until_ms)
        return Joined(released, self._release(released), opened, matches, clicked)

    def _admit(self, impressions: Events) -> Events:
        self._reserve(len(impressions))
        serials, new_keys = _admit(
            self._newest.slots, self._ledger, self._oldest_serial, self._next_serial,
            impressions.key, impressions.time_ms, impressions.due_ms, self._window_ms,
        )  # fmt: skip
        self._counts["late_impressions"] += int((serials == _LATE).sum())
        self._counts["duplicate_impressions"] += int((serials == _DUPLICATE).sum())
        opened = impressions.where(serials >= 0)
        if self._report_clicked:
            self._by_serial.append((self._next_serial, opened))
        self._newest.size += new_keys
        self._next_serial += len(opened)
        self._open.push(opened.but(due_ms=opened.time_ms + self._window_ms))
        return opened

    def _reserve(self, extra: int) -> None:
        self._newest.reserve(extra)
        needed = self._next_serial - self._oldest_serial + extra
        if needed > len(self._ledger):
            serials = np.arange(self._oldest_serial, self._next_serial)
            old, self._ledger = self._ledger, np.empty((1 << needed.bit_length(), 3), np.int64)
            self._ledger[serials % len(self._ledger)] = old[serials % len(old)]

    def _match(self, clicks: Events, until_ms: int) -> tuple[int, Events]:
        if not len(clicks):
            return 0, clicks
        lines = self._lines(clicks.key, clicks.due_ms - self._window_ms, clicks.time_ms + self._lateness_ms)
        matched = lines >= 0
        clicked = self._first_clicked(lines[matched], clicks.due_ms[matched]) if self._report_clicked else clicks[:0]
        np.add.at(self._ledger[:, _CLICKS], lines[matched], 1)
        expired = clicks.time_ms + self._lateness_ms + self._window_ms < until_ms
        self._counts["orphan_clicks"] += int((expired & ~matched).sum())
        self._waiting_clicks = clicks.where(~expired & ~matched)
        return int(matched.sum()), clicked

    def _first_clicked(self, lines: np.ndarray, due_ms: np.ndarray) -> Events:
        serials = self._oldest_serial + (lines - self._oldest_serial) % len(self._ledger)
        first_time = self._ledger[lines, _CLICKS] == 0
        serials, firsts = np.unique(serials[first_time], return_index=True)
        chunks = list(self._by_serial)
        bounds = serials.searchsorted([*(first for first, _ in chunks), self._next_serial])
        parts = [
            chunks[i][1][serials[bounds[i] : bounds[i + 1]] - chunks[i][0]] for i in np.flatnonzero(np.diff(bounds))
        ]
        return Events.concat(parts).but(due_ms=due_ms[first_time][firsts])

    def _release(self, released: Events) -> np.ndarray:
        lines = self._lines(released.key, released.time_ms, released.time_ms)
        clicks = self._ledger[lines, _CLICKS]
        self._ledger[lines, _CLICKS] = _RELEASED
        self._newest.remove(released.key[self._newest.get(released.key) % len(self._ledger) == lines])
        self._oldest_serial = _first_open(self._ledger, self._oldest_serial, self._next_serial)
        while len(self._by_serial) > 1 and self._by_serial[1][0] <= self._oldest_serial:
            self._by_serial.popleft()
        return clicks

    def _lines(self, keys: np.ndarray, earliest_ms: np.ndarray, latest_ms: np.ndarray) -> np.ndarray:
        return _lines(self._newest.get(keys), self._ledger, self._oldest_serial, earliest_ms, latest_ms)

    def close(self) -> None:
        """No more events will come, so the clicks that still wait are orphans."""
        self._counts["orphan_clicks"] += len(self._waiting_clicks)
        self._waiting_clicks = Events.empty()

    def state(self) -> dict[str, Any]:
        opened = self._open.everything()
        clicks = self._ledger[self._lines(opened.key, opened.time_ms, opened.time_ms), _CLICKS]
        return {"open": opened.state(), "clicks": clicks, "waiting_clicks": self._waiting_clicks.state()}

    def restore(self, state: dict[str, Any]) -> None:
        opened = Events.from_state(state["open"])
        # Each is admitted again at the last moment of its window, when the one before it has closed.
        self._admit(opened.in_order())
        self._ledger[self._lines(opened.key, opened.time_ms, opened.time_ms), _CLICKS] = state["clicks"]
        self._waiting_clicks = Events.from_state(state["waiting_clicks"])


@kernel
def _admit(
    slots: np.ndarray,
    ledger: np.ndarray,
    oldest: int,
    serial: int,
    keys: np.ndarray,
    time_ms: np.ndarray,
    due_ms: np.ndarray,
    window_ms: int,
) -> tuple[np.ndarray, int]:
    mask, new_keys = len(ledger) - 1, 0
    serials = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        slot = find_slot(slots, keys[i])
        earlier = slots[slot, 1] if slots[slot, 0] else -1
        if due_ms[i] > time_ms[i] + window_ms:
            serials[i] = _LATE
        elif earlier >= oldest and ledger[earlier & mask, _TIME] + window_ms >= due_ms[i]:
            serials[i] = _DUPLICATE
        else:
            new_keys += earlier < 0
            slots[slot, 0], slots[slot, 1] = keys[i], serial
            line = serial & mask
            ledger[line, _TIME], ledger[line, _CLICKS], ledger[line, _EARLIER] = time_ms[i], 0, earlier
            serials[i] = serial
            serial += 1
    return serials, new_keys


@kernel
def _lines(
    newest: np.ndarray, ledger: np.ndarray, oldest: int, earliest_ms: np.ndarray, latest_ms: np.ndarray
) -> np.ndarray:
    """For each key's `newest` serial, the line of its first open impression within the times, or -1."""
    lines = np.full(len(newest), -1)
    for i, serial in enumerate(newest):
        while serial >= oldest:
            line = serial & (len(ledger) - 1)
            if ledger[line, _CLICKS] == _RELEASED or ledger[line, _TIME] < earliest_ms[i]:
                break
            if ledger[line, _TIME] <= latest_ms[i]:
                lines[i] = line
            serial = ledger[line, _EARLIER]
    return lines


@kernel
def _first_open(ledger: np.ndarray, serial: int, stop: int) -> int:
    while serial < stop and ledger[serial & (len(ledger) - 1), _CLICKS] == _RELEASED:
        serial += 1
    return serial

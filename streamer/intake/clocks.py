"""How far event time has come in each partition, and which partitions may hold it back."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from models.jit import kernel
from streamer.events import END_OF_TIME, START_OF_TIME

BUSY_WAIT_S = 600.0
_RECENT = 9

News = Sequence[np.ndarray]  # some partitions, their clocks, and their recent times


class TopicClocks:
    """The clocks of one topic's partitions. `now` is always wall time in seconds.

    Wall time decides only when a silent partition is excused. It never moves a clock.
    """

    def __init__(self, lateness_ms: int, idle_ms: int) -> None:
        self._lateness_ms, self._idle_ms = lateness_ms, idle_ms
        self.clocks = np.empty(0, np.int64)
        self._recent = np.empty((0, _RECENT), np.int64)  # oldest first
        self._silent_since = np.empty(0)  # NaN unless it is at its end while another has newer events
        self._excused = np.empty(0, bool)
        self._active_at = 0.0

    def grow(self, partitions: int) -> None:
        extra = partitions - len(self.clocks)
        if extra > 0:
            self.clocks = np.append(self.clocks, np.full(extra, START_OF_TIME))
            self._recent = np.vstack([self._recent, np.full((extra, _RECENT), START_OF_TIME)])
            self._silent_since = np.append(self._silent_since, np.full(extra, np.nan))
            self._excused = np.append(self._excused, np.zeros(extra, bool))

    @property
    def clock_ms(self) -> int:
        """The slowest clock that counts."""
        return int(self.clocks[~self._excused].min()) if len(self.clocks) else START_OF_TIME

    @property
    def slowest(self) -> int:
        return int(np.where(self._excused, END_OF_TIME, self.clocks).argmin())

    def observe(self, partitions: np.ndarray, time_ms: np.ndarray, now: float) -> np.ndarray:
        """Move the clocks, and return when each event takes effect."""
        due_ms, news = self.stamp(partitions, time_ms, np.ones(len(time_ms), bool))
        self.hear(news, now)
        return due_ms

    def stamp(self, partitions: np.ndarray, time_ms: np.ndarray, leading: np.ndarray) -> tuple[np.ndarray, News]:
        """When each event takes effect, and what `hear` needs. Only the `leading` event of a slate moves a clock."""
        clocks, recent, heard = self.clocks.copy(), self._recent.copy(), np.flatnonzero(np.bincount(partitions))
        due_ms = _observe(clocks, recent, partitions, time_ms, leading, self._lateness_ms)
        return due_ms, (heard, clocks[heard], recent[heard])

    def hear(self, news: News, now: float) -> None:
        heard, clocks, recent = news
        if self._active_at and now - self._active_at > self._idle_ms / 1000:
            # The topic resumes, perhaps one partition at a time, so the others get their full wait again.
            # A trickle on a sparse partition is no resumption, or it could keep a busy one's wait from ending.
            busy = self._busy()
            self._restart(~busy | busy[heard].any())
        self._restart(heard)
        self._active_at = now
        self.clocks[heard], self._recent[heard] = clocks, recent

    def _restart(self, partitions: np.ndarray) -> None:
        self._silent_since[partitions], self._excused[partitions] = np.nan, False

    def _busy(self) -> np.ndarray:
        """Partitions whose events came so fast that a silence is a surprise."""
        times = np.sort(self._recent, axis=1)
        return (times[:, 0] > START_OF_TIME) & (times[:, -2] - times[:, 1] < self._idle_ms)

    def excuse(self, ended: Collection[int], now: float, wait_s: float, busy_wait_s: float) -> list[int]:
        """Let silent partitions stop holding time back. Returns the busy ones that are overdue and still hold it."""
        at_end = np.zeros(len(self.clocks), bool)
        at_end[list(ended)] = True
        if not at_end.all():
            self._active_at = self._active_at and now
        silent = at_end & (self.clocks < self.clocks.max(initial=START_OF_TIME))
        self._restart(~silent)
        self._silent_since[silent & np.isnan(self._silent_since)] = now
        waited, busy = now - self._silent_since, self._busy()
        # A busy partition's silence counts only as far as its topic has been heard from since.
        outlived = np.maximum(self._active_at - self._silent_since, 0)
        self._excused |= np.where(busy, outlived >= busy_wait_s, waited >= wait_s)
        return np.flatnonzero(busy & ~self._excused & (outlived >= self._idle_ms / 1000)).tolist()

    def state(self) -> dict[str, Any]:
        return {
            "clocks": self.clocks.copy(),
            "recent": self._recent.copy(),
            "silent_since": self._silent_since.copy(),
        }

    def restore(self, state: dict[str, Any], keep_timers: bool) -> None:
        """Short runs keep the timers, or a dead partition would hold back every one of them."""
        self.grow(len(state["clocks"]))
        self.clocks, self._recent = state["clocks"].copy(), state["recent"].copy()
        if keep_timers:
            self._silent_since = state["silent_since"].copy()


@kernel
def _observe(
    clocks: np.ndarray,
    recent: np.ndarray,
    partitions: np.ndarray,
    time_ms: np.ndarray,
    leading: np.ndarray,
    lateness_ms: int,
) -> np.ndarray:
    due_ms = np.empty_like(time_ms)
    for i, p in enumerate(partitions):
        if leading[i]:
            for j in range(_RECENT - 1):
                recent[p, j] = recent[p, j + 1]
            recent[p, _RECENT - 1] = time_ms[i]
        # The median is the largest time that at least five of the nine reach.
        for j in range(_RECENT):
            if recent[p, j] > clocks[p]:
                reaching = 0
                for k in range(_RECENT):
                    reaching += recent[p, k] >= recent[p, j]
                if reaching > _RECENT // 2:
                    clocks[p] = recent[p, j]
        due_ms[i] = max(time_ms[i], clocks[p] - lateness_ms)
    return due_ms

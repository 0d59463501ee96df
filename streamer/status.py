"""What the daemon and a ranker tell monitors. No result depends on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamer.intake.stretch import ReaderStatus
from streamer.state.versions import Manifest


@dataclass(frozen=True)
class Status:
    manifest: Manifest | None  # of the version being served, or of the last one published
    ids: int
    alarms: Mapping[str, str]  # those that are active, with their messages
    feast: Mapping[str, Mapping[str, int]]  # each view's `View.usage`


@dataclass(frozen=True)
class DaemonStatus(Status):
    summary: dict[str, Any]
    reader: ReaderStatus
    until_ms: int  # the loop has done all that was due before this
    live_ms: int | None  # the event time of the live version
    drift_ms: int | None  # that of the last drift
    open_impressions: int
    snapshot_at: float | None  # wall time

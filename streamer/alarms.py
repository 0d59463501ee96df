"""Conditions that need a person. Each is logged when it begins and when it ends."""

from collections.abc import Callable
from typing import ClassVar

from streamer.logs import log

# Each has a metric that is 0 until it is raised, and an entry in docs/runbook.md.
DAEMON_ALARMS = (
    *("clicks_lost", "recent_clicks_lost", "gate_shut", "worse_than_constant", "features_absent"),
    *("time_stands_still", "impressions_partition_silent", "clicks_partition_silent"),
    *("kafka_down", "feast_down", "snapshots_fail", "publishing_fails", "reset_fails"),
)
SERVER_ALARMS = ("kafka_down", "feast_down", "version_unreadable", "features_absent")


class Alarms:
    watchers: ClassVar[list[Callable[[str, bool], None]]] = []  # told when any alarm of this process begins or ends

    def __init__(self) -> None:
        self.active: dict[str, str] = {}
        self.raised: set[str] = set()

    def update(self, name: str, message: str | None) -> None:
        """Raise the alarm with a message, or clear it with None."""
        was_active, is_active = name in self.active, message is not None
        if message is None:
            self.active.pop(name, None)
        else:
            self.active[name] = message
            self.raised.add(name)
        if was_active == is_active:
            return
        extra = {"facts": {"alarm": name, "active": is_active}}
        if is_active:
            log.warning("alarm %s: %s", name, message, extra=extra)
        else:
            log.info("alarm %s is over", name, extra=extra)
        for watcher in self.watchers:
            watcher(name, is_active)

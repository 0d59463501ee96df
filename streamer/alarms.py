"""Conditions that need a person. Each is logged when it begins and when it ends."""

import logging
import sys

log = logging.getLogger("freshrank")


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
    # The client logs every retry. What matters reaches the user as an alarm or an error.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)


class Alarms:
    def __init__(self) -> None:
        self.active: dict[str, str] = {}
        self.raised: set[str] = set()

    def update(self, name: str, message: str | None) -> None:
        """Raise the alarm with a message, or clear it with None."""
        if message is None:
            if self.active.pop(name, None):
                log.info("alarm %s is over", name)
            return
        if name not in self.active:
            log.warning("alarm %s: %s", name, message)
        self.active[name] = message
        self.raised.add(name)

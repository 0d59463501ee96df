"""The log: one line for each event of note, as text or as JSON."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from streamer.secret import hide

FORMAT_VARIABLE = "FRESHRANK_LOG_FORMAT"  # the reading process inherits it

log = logging.getLogger("freshrank")


def log_to_stderr(level: int = logging.INFO) -> None:
    log.handlers, log.propagate = [_handler(logging.NOTSET)], False
    log.setLevel(level)
    # Libraries' warnings take the same form.
    logging.basicConfig(handlers=[_handler(logging.WARNING)])
    logging.captureWarnings(True)
    # The client logs every retry. What matters reaches the user as an alarm or an error.
    kafka = logging.getLogger("kafka")
    kafka.handlers, kafka.propagate = [logging.NullHandler()], False


@contextmanager
def logging_about(subject: str) -> Iterator[None]:
    """Meanwhile, each line begins with the subject."""

    def prefix(record: logging.LogRecord) -> bool:
        record.msg, record.args = f"{subject}: {record.getMessage()}", ()
        return True

    log.addFilter(prefix)
    try:
        yield
    finally:
        log.removeFilter(prefix)


def _handler(level: int) -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if logs_are_json() else _Text())
    handler.setLevel(level)
    return handler


def logs_are_json() -> bool:
    return os.environ.get(FORMAT_VARIABLE) == "json"


def one_line(text: str) -> str:
    """Without secrets, and with nothing that could forge a line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(hide(text).split()))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{when} {record.levelname:7} {one_line(super().format(record))}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": when, "level": record.levelname.lower(), "message": hide(super().format(record))}
        return json.dumps(entry | getattr(record, "facts", {}))

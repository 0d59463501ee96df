"""One line of `freshrank check`."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from streamer.errors import EXPECTED

Verdict = Literal["ok", "warning", "FAILED"]


class Finding(NamedTuple):
    verdict: Verdict
    subject: str
    text: str


def attempt(subject: str, action: Callable[[], str]) -> Finding:
    try:
        return Finding("ok", subject, action())
    except EXPECTED as error:
        return Finding("FAILED", subject, str(error))

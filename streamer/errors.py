"""Errors that the user can act on. The command line prints them as one line, without a traceback."""

import difflib
from collections.abc import Iterable

from featurestore.errors import FeastError
from models.config import ModelError


class UserError(Exception):
    pass


class UnavailableError(UserError):
    """The broker or the store did not answer. Trying again later may work."""


class NoVersionError(UserError):
    """A ranker has not loaded its first version yet."""


EXPECTED = (UserError, FeastError, ModelError)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return "the choices are " + ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")

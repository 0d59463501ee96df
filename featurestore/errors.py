class FeastError(Exception):
    """The Feast repo does not fit the config. The message is meant for the user."""


class FeastUnavailableError(FeastError):
    """A store did not answer. Asking again later may work."""

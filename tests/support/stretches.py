from dataclasses import replace

from streamer.events import END_OF_TIME, Cursor
from tests.support.project import MINUTE


def by_minute(stretches):
    """The same events in stretches of one minute, as a daemon that keeps up gets them."""
    for stretch in stretches:
        shown, clicked = Cursor(stretch.impressions), Cursor(stretch.clicks)
        while (next_ms := min(shown.next_due_ms, clicked.next_due_ms)) != END_OF_TIME:
            end_ms = (next_ms // MINUTE + 1) * MINUTE
            yield replace(
                stretch,
                impressions=shown.pop_before(end_ms),
                clicks=clicked.pop_before(end_ms),
                until_ms=end_ms,
            )
        yield replace(stretch, impressions=shown.rest(), clicks=clicked.rest())

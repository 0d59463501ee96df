"""Feast's SQLite store shifts its times by the difference between its writer's time zone and its reader's."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from featurestore.errors import FeastError
from featurestore.view import NEVER, View

LARGEST_SHIFT_MS = 26 * 3_600_000
_STEP_MS = 15 * 60_000  # all zones differ by a multiple of this
_SAMPLE = 200


def require_true_times(view: View, keys: Sequence[pa.Array]) -> None:
    """Finds some entities' online values in the history, and sees whether they have the same times there."""
    ids, examples = (part[:_SAMPLE] for part in np.unique(view.identify(keys), return_index=True))
    online_ms, online = view.read_online([key.take(examples) for key in keys])
    if not len(known_ms := online_ms[online_ms != NEVER]):
        return
    history, history_keys = view.read_history(int(known_ms.min()) - LARGEST_SHIFT_MS)
    history_ids = view.identify(history_keys)
    rows = np.flatnonzero(np.isin(history_ids, ids[online_ms != NEVER]))
    entities = ids.searchsorted(history_ids[rows])
    shifts_ms = (online_ms[entities] - history.time_ms[rows] + 1000) // 2000 * 2000  # SQLite keeps whole seconds
    near = np.flatnonzero((shifts_ms % _STEP_MS == 0) & (abs(shifts_ms) <= LARGEST_SHIFT_MS))
    pairs = zip(online.take(entities[near]).to_pylist(), history.values.take(rows[near]).to_pylist(), strict=True)
    same = near[np.array([repr(one) == repr(other) for one, other in pairs], bool)]  # NaN equals itself as text
    fits = Counter(shift_ms for _, shift_ms in {*zip(entities[same], shifts_ms[same], strict=True)})
    for shift_ms, count in fits.most_common(1):
        if count > 2 * fits[0] and count > len(known_ms) / 2:
            raise FeastError(
                f"the online store of Feast view {view.name!r} gives times {shift_ms / 3_600_000:+g} hours from those "
                "of its history, as SQLite does in another time zone; give freshrank the TZ that it is written with"
            )

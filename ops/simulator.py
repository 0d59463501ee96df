"""A simulated shop, for the demo, the tests and the benchmarks."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

_SEGMENTS, _CATEGORIES, _TAGS = 6, 12, 40
_DEVICES = np.array(["phone", "tablet", "desktop"])
_KNOWN_SINCE = datetime(2020, 1, 1, tzinfo=UTC)


def zipf(rng: np.random.Generator, ids: int, count: int, exponent: float = 1.0) -> np.ndarray:
    cumulative = np.cumsum(np.arange(1, ids + 1) ** -exponent)
    return cumulative.searchsorted(rng.random(count) * cumulative[-1])


@dataclass(frozen=True)
class _Tastes:
    """Effects on the logit of a click."""

    user: np.ndarray
    item: np.ndarray
    tag: np.ndarray
    segment_for_category: np.ndarray

    @classmethod
    def drawn(cls, rng: np.random.Generator, users: int, items: int) -> "_Tastes":
        return cls(
            rng.normal(0, 0.5, users),
            rng.normal(0, 0.7, items),
            rng.normal(0, 0.3, _TAGS),
            rng.normal(0, 0.8, (_SEGMENTS, _CATEGORIES)),
        )


@dataclass(frozen=True)
class Shop:
    """Users belong to segments and items to categories. Clicks follow both, and each one's own appeal."""

    seed: int = 0
    users: int = 5000
    items: int = 500
    click_rate: float = 0.1
    click_delay_ms: int = 5000  # on average
    shift_ms: int | None = None  # when all tastes change
    item_life_ms: int | None = None  # as in news: new items keep replacing the old

    @cached_property
    def _tastes(self) -> list[_Tastes]:
        return [_Tastes.drawn(np.random.default_rng([self.seed, era]), self.users, 1 << 16) for era in (0, 1)]

    def feast_views(self) -> dict[str, pa.Table]:
        """Each user's segment and each item's category. They suit a shop whose items stay."""
        views = {
            "users": ("user_id", self.users, "segment", _SEGMENTS),
            "items": ("item_id", self.items, "category", _CATEGORIES),
        }
        return {
            name: pa.table(
                {
                    key: np.arange(count),
                    group: np.arange(count) % groups,
                    "event_timestamp": [_KNOWN_SINCE] * count,
                }
            )
            for name, (key, count, group, groups) in views.items()
        }

    def events(self, start_ms: int, end_ms: int, count: int) -> tuple[pa.Table, pa.Table]:
        """Impressions in that span, and their clicks, which may come after it. Both are in time order."""
        rng = np.random.default_rng([self.seed, start_ms])
        time_ms = np.sort(rng.integers(start_ms, end_ms, count))
        user, item = zipf(rng, self.users, count, 0.7), zipf(rng, self.items, count, 0.7)
        if self.item_life_ms:
            item = time_ms * self.items // self.item_life_ms - item
        device, price = rng.integers(0, len(_DEVICES), count), 2.0 + item * 7919 % 200
        tags = np.stack([item * 31 % _TAGS, item * 17 % 13], axis=1)
        shifted = time_ms >= (end_ms if self.shift_ms is None else self.shift_ms)
        before, after = (
            taste.user[user]
            + taste.item[item % len(taste.item)]
            + taste.tag[tags].sum(axis=1)
            + taste.segment_for_category[user % _SEGMENTS, item % _CATEGORIES]
            for taste in self._tastes
        )
        # The effects raise the mean rate above that of the middle, which the last term takes back.
        logits = np.where(shifted, after, before) + 0.2 * (device - 1) - 0.2 * np.log(price / 80)
        logits += np.log(self.click_rate / (1 - self.click_rate)) - 0.8 * (1 - 2 * self.click_rate) ** 2
        clicked = rng.random(count) < 1 / (1 + np.exp(-logits))
        ids = pa.array([f"{start_ms:x}-{number}" for number in range(count)], pa.string())
        impressions = {
            "impression_id": ids,
            "ts": time_ms,
            "user_id": user,
            "item_id": item,
            "segment": user % _SEGMENTS,
            "category": item % _CATEGORIES,
            "device": _DEVICES[device],
            "price": price,
            "tags": pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * 2, tags.reshape(-1)),
        }
        delays = rng.exponential(self.click_delay_ms, int(clicked.sum())).astype(np.int64)
        clicks = pa.table({"impression_id": ids.filter(clicked), "ts": time_ms[clicked] + delays})
        return pa.table(impressions), clicks.sort_by("ts")

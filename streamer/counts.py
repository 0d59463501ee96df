"""Where every event went. Once all windows are closed, each total is the sum of the counts after it."""

from collections import Counter

COUNT_NAMES = (
    *("impressions", "trained", "duplicate_impressions", "late_impressions", "unlabelled", "rejected_impressions"),
    *("clicks", "positives", "duplicate_clicks", "orphan_clicks", "rejected_clicks"),
)

Counts = Counter[str]


def in_full(counts: Counts) -> dict[str, int]:
    return {name: int(counts[name]) for name in COUNT_NAMES}

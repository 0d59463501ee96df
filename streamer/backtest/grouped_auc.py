"""The mean of the AUCs within groups of rows."""

import numpy as np

from models.jit import kernel
from streamer.metrics import LARGEST_LOGIT


def grouped_auc(keys: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> float | None:
    """Over the groups that have both labels, weighted by their rows. `keys` are hashes."""
    # One sort of (39 bits of the key, 24 of the score, the label).
    ranks = ((logits.astype(np.float64) / (2 * LARGEST_LOGIT) + 0.5).clip(0, 1) * (2**24 - 1)).astype(np.int64)
    total, weight = _sum_aucs(np.sort(keys >> 25 << 25 | ranks << 1 | labels))
    return total / weight if weight else None


@kernel
def _sum_aucs(codes: np.ndarray) -> tuple[float, float]:
    total = weight = 0.0
    negatives = positives = tied_negatives = 0
    wins = 0.0
    for i, code in enumerate(codes):
        if i and code >> 1 != codes[i - 1] >> 1:
            tied_negatives = 0
        if code & 1:  # in a tie, the negatives have come first
            positives += 1
            wins += negatives - tied_negatives / 2
        else:
            negatives += 1
            tied_negatives += 1
        if i + 1 == len(codes) or codes[i + 1] >> 25 != code >> 25:
            if negatives and positives:
                total += (negatives + positives) * wins / (negatives * positives)
                weight += negatives + positives
            negatives = positives = 0
            wins = 0.0
    return total, weight

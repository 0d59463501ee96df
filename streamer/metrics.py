"""Prediction quality over any number of rows, in fixed memory."""

from typing import Any

import numpy as np

from models.jit import kernel

# AUC comes from a histogram of logits. Bins this fine move it by less than 0.00001 on real scores.
_BINS, LARGEST_LOGIT = 1 << 15, 16.0


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


@kernel
def log_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    losses = np.empty(len(logits))
    for i in range(len(logits)):
        wrong = np.float64(-logits[i] if labels[i] else logits[i])
        losses[i] = (0.0 if wrong < 0 else wrong) + np.log1p(np.exp(-abs(wrong)))
    return losses


@kernel
def tally(histograms: np.ndarray, sums: np.ndarray, slices: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> None:
    """Add each row to its slice: to int64 [slices, label, bins], and to float64 [slices, (loss, predicted clicks)]."""
    bins, losses = histograms.shape[2], log_losses(logits, labels)
    for i in range(len(logits)):
        place = (logits[i] / (2 * LARGEST_LOGIT) + 0.5) * bins
        histograms[slices[i], int(labels[i]), min(int(place), bins - 1) if place > 0 else 0] += 1
        sums[slices[i], 0] += losses[i]
        sums[slices[i], 1] += 1 / (1 + np.exp(-np.float64(logits[i])))


def figures(histograms: np.ndarray, sums: np.ndarray) -> dict[str, np.ndarray]:
    """For any number of slices. NaN stands for a figure that needs rows, or both labels."""
    negative, positive = np.moveaxis(histograms.astype(np.float64), -2, 0)
    negatives, positives = negative.sum(axis=-1), positive.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rate, loss = positives / (negatives + positives), sums[..., 0] / (negatives + positives)
        return {
            "auc": (positive * (negative.cumsum(axis=-1) - negative / 2)).sum(axis=-1) / (negatives * positives),
            "logloss": loss,
            "ne": loss / -(rate * np.log(rate) + (1 - rate) * np.log(1 - rate)),
            "calibration": sums[..., 1] / np.where(positives, positives, np.nan),
        }


def as_json(value: Any) -> Any:
    """Numbers or arrays of them, with None for NaN."""
    return np.where(np.isfinite(value), value, np.array(None)).tolist()


def entropy(rate: float) -> float:
    """The log loss of always predicting the true rate."""
    return float(-sum(p * np.log(p) for p in (rate, 1 - rate) if p > 0))


class Quality:
    def __init__(self) -> None:
        self._histogram, self._sums = np.zeros((1, 2, _BINS), np.int64), np.zeros((1, 2))

    def add(self, logits: np.ndarray, labels: np.ndarray) -> None:
        tally(self._histogram, self._sums, np.zeros(len(logits), np.int64), logits, labels)

    def summary(self) -> dict[str, float | None]:
        return {name: as_json(value[0]) for name, value in figures(self._histogram, self._sums).items()}

    def state(self) -> dict[str, Any]:
        bins = np.flatnonzero(self._histogram)
        loss, predicted = self._sums[0].tolist()
        return {"bins": bins, "rows": self._histogram.take(bins), "loss": loss, "predicted": predicted}

    def restore(self, state: dict[str, Any]) -> None:
        self._histogram.put(state["bins"], state["rows"])
        self._sums[0] = state["loss"], state["predicted"]

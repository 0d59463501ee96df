"""Prediction quality over any number of rows, in fixed memory."""

from typing import Any

import numpy as np

# AUC comes from a histogram of logits. Bins this fine move it by less than 0.00001 on real scores.
_BINS, _LARGEST_LOGIT = 1 << 15, 16.0


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def log_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(labels, -logits, logits).astype(np.float64))


def entropy(rate: float) -> float:
    """The log loss of always predicting the true rate."""
    return float(-sum(p * np.log(p) for p in (rate, 1 - rate) if p > 0))


class Quality:
    def __init__(self) -> None:
        self._histogram = np.zeros((2, _BINS), np.int64)  # by label
        self._loss = self._predicted = 0.0

    def add(self, logits: np.ndarray, labels: np.ndarray) -> None:
        bins = np.clip((logits / (2 * _LARGEST_LOGIT) + 0.5) * _BINS, 0, _BINS - 1).astype(np.int64)
        np.add.at(self._histogram.reshape(-1), labels * _BINS + bins, 1)
        self._loss += float(log_losses(logits, labels).sum())
        self._predicted += float(sigmoid(logits).sum())

    def summary(self) -> dict[str, float | None]:
        """None stands for a figure that needs rows, or both labels."""
        negative, positive = self._histogram.astype(np.float64)
        negatives, positives = float(negative.sum()), float(positive.sum())
        rows, both = negatives + positives, negatives * positives
        return {
            "auc": float((positive * (negative.cumsum() - negative / 2)).sum()) / both if both else None,
            "logloss": self._loss / rows if rows else None,
            "ne": self._loss / rows / entropy(positives / rows) if both else None,
            "calibration": self._predicted / positives if positives else None,
        }

    def state(self) -> dict[str, Any]:
        bins = np.flatnonzero(self._histogram)
        return {
            "bins": bins,
            "rows": self._histogram.take(bins),
            "loss": self._loss,
            "predicted": self._predicted,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._histogram.put(state["bins"], state["rows"])
        self._loss, self._predicted = state["loss"], state["predicted"]

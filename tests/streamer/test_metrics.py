import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from streamer.metrics import Quality, sigmoid


@pytest.mark.parametrize(("seed", "mean"), [(0, 0), (1, -5)])
def test_quality_agrees_with_scikit_learn(seed, mean):
    rng, quality = np.random.default_rng(seed), Quality()
    logits = np.concatenate([np.zeros(500), rng.normal(mean, 1, 50_000)]).astype(np.float32)
    scores = sigmoid(logits)
    labels = rng.random(len(logits)) < scores
    for part in np.array_split(np.arange(len(logits)), 7):
        quality.add(logits[part], labels[part])

    assert quality.summary() == pytest.approx(
        {
            "auc": roc_auc_score(labels, scores),
            "logloss": log_loss(labels, scores),
            "ne": log_loss(labels, scores) / log_loss(labels, np.full(len(labels), labels.mean())),
            "calibration": scores.mean() / labels.mean(),
        },
        abs=2e-5,
    )


def test_figures_that_need_both_labels_are_left_out():
    quality = Quality()
    quality.add(np.zeros(3, np.float32), np.zeros(3, bool))
    assert quality.summary() == {
        "auc": None,
        "logloss": pytest.approx(np.log(2)),
        "ne": None,
        "calibration": None,
    }

import doctest

from river import checks, datasets, evaluate, metrics

from streamer import classifier
from streamer.classifier import ClickClassifier


def test_rivers_own_checks():
    checks.check_estimator(ClickClassifier(layers=(8,), dim=4, batch_size=8))


def test_it_learns_in_rivers_evaluation_loop():
    assert evaluate.progressive_val_score(datasets.Phishing(), ClickClassifier(), metrics.ROCAUC()).get() > 0.9


def test_the_docstrings_example():
    assert doctest.testmod(classifier) == (0, 3)

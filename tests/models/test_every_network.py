"""One suite for every network in the registry."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import models.learner
import models.networks
from models.config import SCORING_ROWS, Architecture, Shape, TrainConfig
from models.hashing import mix_rows
from models.host import prepare_host
from models.learner import Learner
from models.model import Model
from models.networks import NETWORKS, USER_AND_ITEM_ONLY, WITH_CROSSES
from models.refit import refit
from models.samples import Samples, number_keys

pytestmark = pytest.mark.parametrize("name", NETWORKS)


def architecture(name, **shape):
    options = {"pretrain_rows": 200} if name == "fnn" else {}
    shape = {"fields": 4, "dim": 8, "layers": (32, 16), "wide_fields": int(name in WITH_CROSSES), **shape}
    return Architecture(name, Shape(**shape), options)


def make_learner(built, device="cpu", **train):
    return Learner(built, TrainConfig(**{"batch_size": 32, "device": device, "precision": "float32", **train}))


def stream(built, rows, seed=0, ids=50):
    """Field 2 is scaled if the shape says so, and field 3 is multi-valued."""
    rng, shape = np.random.default_rng(seed), built.shape
    lengths = np.ones((shape.fields + shape.wide_fields, rows), np.uint16)
    lengths[3] = rng.integers(0, 4, rows)
    values = [rng.integers(0, ids, (int(n.sum()), 1)) for n in lengths]
    keys = [mix_rows(np.array([field]), v)[:, 0] for field, v in enumerate(values)]
    if shape.scaled:
        keys[2] = number_keys(5 << 32, rng.normal(size=rows).astype(np.float32))
    labels = rng.random(rows) < np.where(values[0][:, 0] % 2, 0.8, 0.2)
    return Samples.from_columns(list(zip(keys, lengths, strict=True))), labels


def test_it_has_a_file_of_its_own_and_no_file_is_left_out(name):
    files = {path.stem for path in Path(models.networks.__file__).parent.glob("*.py")}
    assert name in files
    assert files - {"__init__", "layers"} == set(NETWORKS)


def test_the_seed_alone_decides_the_result(name):
    built = architecture(name, scaled=(2,))
    samples, labels = stream(built, 200)
    global_state, keys = torch.get_rng_state(), samples.keys.copy()

    first, again, other = (make_learner(built, seed=seed).fit(samples, labels, 0) for seed in (1, 1, 2))

    assert np.array_equal(first, again)
    assert name == "lr" or not np.array_equal(first, other)
    assert torch.equal(global_state, torch.get_rng_state())
    assert np.array_equal(keys, samples.keys)


def test_a_restored_learner_goes_on_exactly(name):
    built = architecture(name, scaled=(2,))
    samples, labels = stream(built, 600)
    unbroken, restored = make_learner(built), make_learner(built)
    unbroken.fit(samples[:300], labels[:300], 0)
    restored.restore(unbroken.state())

    for learner in (unbroken, restored):
        learner.fit(samples[300:], labels[300:], 1)

    assert restored.model.digest() == unbroken.model.digest()


def test_deltas_keep_a_server_equal_to_the_learner(name, device):
    built = architecture(name, scaled=(2,))
    learner, server = make_learner(built, device), Model(built, torch.device("cpu"))
    for seed in range(3):
        learner.fit(*stream(built, 150, seed, ids=400), 0)
        server.load(learner.model.export_changes())
        learner.model.table.forget_changes()

    samples, _ = stream(built, 100, seed=9, ids=800)
    assert server.digest() == learner.model.digest()
    np.testing.assert_allclose(server.logits(samples), learner.model.logits(samples), atol=1e-4)
    np.testing.assert_allclose(server.logits(samples[3:4]), server.logits(samples)[3:4], atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns_a_pure_interaction_unless_it_is_linear(name, device, precision):
    rng, built = np.random.default_rng(0), architecture(name, fields=2, wide_fields=0)
    ids = rng.integers(0, 4, (16_000, 2))
    samples, labels = Samples.from_matrix(mix_rows(np.arange(2), ids)), ids.sum(axis=1) % 2 == 0
    learner = make_learner(built, device, batch_size=128, precision=precision, embedding_rate=0.1, dense_rate=0.01)

    logits = learner.fit(samples, labels, 0)

    accuracy = ((logits > 0) == labels)[-2000:].mean()
    assert accuracy < 0.8 if name == "lr" else accuracy > 0.99


def test_the_gpu_takes_the_steps_that_the_cpu_takes(name, gpu):
    """With short batches, multi-valued fields, a table that grows, and a snapshot across devices."""
    built = architecture(name, scaled=(2,))
    on_cpu, on_gpu = make_learner(built), make_learner(built, gpu)
    on_gpu.restore(on_cpu.state())
    for seed, rows in enumerate([5, 100, 33, 250]):
        samples, labels = stream(built, rows, seed, ids=10**6)
        np.testing.assert_allclose(on_gpu.fit(samples, labels, 0), on_cpu.fit(samples, labels, 0), atol=5e-3)

    reopened = make_learner(built)
    reopened.restore(on_gpu.state())
    assert len(on_gpu.model.table) > 1024
    assert reopened.model.digest() == on_gpu.model.digest()


def test_adding_a_field_keeps_what_the_others_learned(name):
    if name in USER_AND_ITEM_ONLY:
        pytest.skip("its fields never change")
    old = architecture(name)
    new = replace(old, shape=replace(old.shape, fields=5))
    samples, labels = stream(old, 1500)
    learner, refitted = make_learner(old), Model(new, torch.device("cpu"))
    learner.fit(samples, labels, 0)
    sources = [0, -1, 1, 2, 3]

    refitted.load(refit(learner.model.export(), old, new, sources, seed=0))

    wider = samples.combine(np.array([[field, -1] for field in [*sources, *range(4, samples.fields)]]))
    # AFM's attention is shared among more pairs than before.
    np.testing.assert_allclose(
        refitted.logits(wider), learner.model.logits(samples), atol=0.05 if name == "afm" else 1e-4
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_fusing_threads_and_whole_batches_change_no_result(name, precision, tolerance):
    prepare_host(TrainConfig())
    built = architecture(name)
    samples, labels = stream(built, 4 * SCORING_ROWS + 9)
    fast, plain = (make_learner(built, precision=precision) for _ in range(2))
    plain.model.fuses_fm = False
    assert fast.model.fuses_fm == (name in ("fm", "deepfm"))

    learned = [learner.fit(samples[:600], labels[:600], 0) for learner in (fast, plain)]

    np.testing.assert_allclose(*learned, atol=tolerance)
    alone = fast.model.logits(samples)
    np.testing.assert_allclose(alone[:300], plain.model.logits(samples[:300]), atol=tolerance)
    with ThreadPoolExecutor(2, initializer=prepare_host, initargs=(TrainConfig(),)) as fast.model.scorers:
        assert np.array_equal(fast.model.logits(samples), alone)


def test_looking_ahead_changes_no_result(name, monkeypatch):
    built = architecture(name, scaled=(2,))
    samples, labels = stream(built, 300, ids=400)
    whole, in_chunks = make_learner(built), make_learner(built)
    whole.fit(samples, labels, 0)
    monkeypatch.setitem(models.learner._CHUNK_KEYS, "cpu", 1)
    in_chunks.fit(samples, labels, 0)
    assert in_chunks.model.digest() == whole.model.digest()

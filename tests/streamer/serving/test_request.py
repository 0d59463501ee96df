"""Serving makes the very samples that training makes of the same fields."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from streamer.decoding.encoder import Encoder
from streamer.decoding.messages import named_columns, parse_messages
from streamer.serving.request import Request, columns_of

FEATURES = {"id": "categorical", "n": "numeric", "s": "scaled", "tags": "multi", "a.b": "categorical", "a.0": "numeric"}
ENCODER = Encoder(FEATURES, None, None)
INTEGERS = [0, 7, -7, 2**53 + 1, 10**18, 2**63 - 1]
FLOATS = [7.0, -0.0, 0.1, 1e-4, 1 / 3, 123456789012345.6]
FAR_FLOATS = [1e-5, 1e-7, 1e16, 1e21, 1e300, float("nan"), float("inf")]
TEXTS = ["7", "007", " 7 ", "", "é", "e\u0301", "true", "NA", "3,7", "1,234.5", "a\x00b", "[1, 2]", "NaN"]
LISTS = [[[], [1, 2], [None], [10**18, None]], [["a", "7", None], [""], []], [[1, "a"], [0.5, True], [[1], {"a": 1}]]]
ODD = [2**64, -(10**30), 10**400, {"x": [1]}, "\ud800"]
GROUPS = [INTEGERS, FLOATS, FAR_FLOATS, TEXTS, [True, False], *LISTS, ODD]


def as_in_training(impressions):
    table = parse_messages(pa.array([json.dumps(fields) for fields in impressions], pa.large_binary()), ENCODER.fields)
    samples, problems = ENCODER.encode(named_columns(table, ENCODER.fields), np.zeros(len(table)))
    return samples, {*problems, *np.flatnonzero(table["problem"].is_valid())}


@pytest.mark.parametrize("seed", range(60))
def test_requests_are_encoded_as_their_messages_are(seed):
    rng = random.Random(seed)
    pools = {name: [None, *(v for g in rng.sample(GROUPS, rng.choice([1, 1, 2])) for v in g)] for name in FEATURES}

    def fields(names):
        return {name: rng.choice(pools[name]) for name in names if rng.random() < 0.8}

    requests = []
    for _ in range(3):
        items = [fields(names) for names in [rng.sample(["id", "n", "s", "tags"], rng.randrange(5))] * rng.randrange(5)]
        for item in items:
            item |= rng.choice([{}, fields(["a.b"]), {"a": {"b": rng.choice(pools["a.b"])}}, {"a": INTEGERS}])
        requests.append(Request(fields(["id", "n", "s", "tags"]), items))
    requests.append(Request({}, [{}]))
    expected, bad = as_in_training([request.context | item for request in requests for item in request.items])

    columns, unreadable = columns_of(requests, ENCODER.field_kinds)
    samples, problems = ENCODER.encode(columns, np.zeros(len(expected)))

    assert {*problems, *unreadable} <= bad
    starts = np.cumsum([0, *(len(request.items) for request in requests)])
    assert set(starts.searchsorted([*problems, *unreadable], "right")) == set(starts.searchsorted(list(bad), "right"))
    good = np.setdiff1d(np.arange(len(expected)), list(bad)).astype(np.int64)
    assert np.array_equal(samples[good].lengths, expected[good].lengths)
    assert np.array_equal(samples[good].keys, expected[good].keys)


def test_nested_fields_of_the_context_and_the_item_add_up():
    request = Request({"a": {"b": "shared", "0": 1}}, [{"a": {"0": 2}}, {"a": {"b": None}}])
    columns, _ = columns_of([request], ENCODER.field_kinds)
    assert (columns["a.b"].to_pylist(), columns["a.0"].to_pylist()) == (["shared", None], [2, 1])


def test_numpy_values_and_sets_are_their_plain_selves():
    special, plain = {"id": np.int64(7), "n": np.float32(0.5), "tags": {3}}, {"id": 7, "n": 0.5, "tags": [3]}
    samples, _ = ENCODER.encode(columns_of([Request({}, [special])], ENCODER.field_kinds)[0], np.zeros(1))
    assert np.array_equal(samples.keys, as_in_training([plain])[0].keys)

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from streamer.decoding.decoder import Block, decoders_for
from streamer.decoding.encoder import Encoder, encode_feature
from streamer.decoding.ids import hash_ids
from streamer.decoding.messages import parse_messages
from streamer.errors import UserError
from tests.support.project import T0, config_of

GOOD = {"impression_id": "a", "ts": T0, "user_id": 7, "item_id": 8, "price": 2.5, "tags": [1, 2]}


def decode(*messages, **changes):
    config = config_of(**changes)
    decoder = decoders_for(config, Encoder(config.kinds, None, None))["impressions"]
    raw = [json.dumps({**GOOD, **m}).encode() if isinstance(m, dict) else m for m in messages]
    array, zeros = pa.array(raw, pa.large_binary()), np.zeros(len(raw), np.int64)
    table = parse_messages(array, decoder.fields, config.impressions.time_format)
    more = {"message": array, "partition": zeros, "origin": np.arange(len(raw)), "position": zeros}
    table = pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **more, "received_ms": zeros + T0})
    found, *_, rejects = decoder.decode(Block("impressions", table))
    return found, {reject["offset"]: reject["reason"] for reject in rejects}


def contents(*messages, **changes):
    found, rejects = decode(*messages, **changes)
    assert not rejects
    return list(zip(found.time_ms.tolist(), found.key.tolist(), found.samples.fingerprints().tolist(), strict=True))


def encoded(kind, values):
    problems = {}
    keys, lengths = encode_feature("feature", kind, pa.array(values), problems)
    return keys.tolist(), lengths.tolist(), problems


def one_id(value, kind=None):
    return hash_ids(pa.array([value], kind))[0]


def test_spellings_of_an_id_agree_across_types():
    assert len({one_id(v) for v in (7, 7.0, "7", "7.0", " 7 ", Decimal("7.00"), b"7")} | {one_id(7, pa.uint8())}) == 1
    assert len({one_id(v) for v in (True, "true", "TRUE", "True")}) == 1
    assert one_id(2**63 - 1) == one_id(str(2**63 - 1)) == one_id(2**63 - 1, pa.uint64())
    assert one_id(2**64 - 1, pa.uint64()) == one_id(f"{2**64 - 1}.0")
    assert one_id("caf\u00e9") == one_id("cafe\u0301")
    assert one_id(-1.5) == one_id("-1.5")
    assert {one_id(v) for v in (None, "", " ", float("nan"), "NaN")} == {0}


def test_different_ids_stay_different():
    texts = [
        "7",
        "007",
        "-7",
        "7.",
        "7.01",
        "7.10",
        "7.1",
        "0",
        "00",
        "-",
        "a",
        "A",
        "é",
        "a b",
        "NA",
        "null",
    ]
    texts += [str(base + step) for base in (2**53, 10**18 - 1, 2**63, 2**64, 10**30) for step in (0, 1)]
    texts += [f"user-{n:020}" for n in range(100_000)]
    assert len(set(hash_ids(pa.array(texts)).tolist()) - {0}) == len(texts)


@pytest.mark.parametrize("seed", range(3))
def test_an_id_does_not_depend_on_its_neighbours(seed):
    rng = np.random.default_rng(seed)
    numbers = (rng.integers(-(2**63), 2**63 - 1, 200) >> rng.integers(0, 64, 200)).tolist()
    expected = [one_id(str(number)) for number in numbers]
    assert hash_ids(pa.array(numbers)).tolist() == expected == [one_id(number) for number in numbers]
    assert hash_ids(pa.array(list(map(str, numbers)))[50:]).tolist() == expected[50:]


def test_spellings_of_a_message_agree():
    same = [
        {},
        json.dumps(GOOD, indent=2).encode(),
        b" \n" + json.dumps(dict(reversed(GOOD.items()))).encode(),
        b"\xef\xbb\xbf" + json.dumps(GOOD).encode(),
        {"user_id": "7", "item_id": 8.0, "price": "2.5", "segment": None, "extra": {"a": [1, {"b": None}]}},
        *({"tags": tags} for tags in ("1,2", "1|2", "1; 2", "[1, 2]", "['1', '2']", ["1", None, 2.0])),
        *({"ts": ts} for ts in (T0 / 1000, T0 * 1000, T0 * 10**6, str(T0), "2023-11-14T22:14:00Z")),
        *({"ts": ts} for ts in ("2023-11-14 22:14:00", "2023-11-15T00:14:00.000+02:00")),
        *({"ts": ts} for ts in (T0 * 1000 + 900, "2023-11-14T22:14:00.000900Z")),
    ]
    assert len(set(contents(*same))) == 1


def test_long_ids_in_json_stay_exact():
    numbers = [2**53, 2**53 + 1, 2**63, 2**63 + 1, 2**70, 2**70 + 1]
    as_numbers = contents(*({"impression_id": n} for n in numbers))
    assert as_numbers == contents(*({"impression_id": str(n)} for n in numbers))
    assert len(set(as_numbers)) == len(numbers)


def test_odd_numbers_and_empty_lists_are_read():
    missing = contents({"price": None, "tags": None})
    assert contents({"price": float("nan"), "tags": []}) == contents({"price": "N/A", "tags": ""}) == missing
    prices = [0, 1e-30, 0.001, 0.002, 1, -1, 1e30, 1e300, -1e300]
    assert len(set(contents(*({"price": price} for price in prices)))) == len(prices)


@pytest.mark.parametrize("kind", ["numeric", "scaled"])
@pytest.mark.parametrize("value", [date(2024, 5, 1), datetime(2024, 5, 1, 12, 30, tzinfo=UTC)])
def test_a_date_is_no_number_typed_or_as_text(kind, value):
    with pytest.raises(UserError, match=r"'feature' is a date.*log an age"):
        encoded(kind, [value, None])
    assert encoded(kind, [value.isoformat(), None])[2] == {0: f"feature is not a number: '{value.isoformat()}'"}


@pytest.mark.parametrize("kind", ["categorical", "numeric", "scaled", "multi"])
def test_text_that_is_stored_as_bytes(kind):
    assert encoded(kind, [b"7", b"N/A", b"cheap", None]) == encoded(kind, ["7", "N/A", "cheap", None])


@pytest.mark.parametrize("kind", ["numeric", "scaled", "multi"])
def test_bytes_that_are_no_text_are_named(kind):
    with pytest.raises(UserError, match=f"'feature' is {kind}, but its values are of type binary"):
        encoded(kind, [b"\xff"])


def test_nested_fields_and_names_that_look_like_code():
    name = "a'\"/~$ [b]"
    features = {"context.device": "categorical", name: "categorical"}
    nested, flat, other = (
        {"context": {"device": "x"}, name: 1},
        {"context.device": "x", name: 1},
        {"context.device": "x"},
    )
    first, second, third = contents(nested, flat, other, features=features)
    assert first == second != third


def test_a_time_format_settles_what_is_ambiguous():
    assert contents({"ts": "14.11.23 22:14:00.0009"}, impressions={"time_format": "%d.%m.%y %H:%M:%S.%f"})[0][0] == T0
    assert contents({"ts": "14/11/2023 22:14"}, impressions={"time_format": "%d/%m/%Y %H:%M"})[0][0] == T0
    assert contents({"ts": 1500}, impressions={"time_format": "ms"})[0][0] == 1500


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "empty"),
        (b"", "empty"),
        (b'{"ts": 1', "not valid JSON"),
        (b'{"a": 1}{"a": 2}', "not valid JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"a": "\xff"}', "not UTF-8"),
        (b'{"a":' + b"[" * 64 + b"]" * 64 + b"}", "nested over 64"),
        ({"extra": "x" * 2**20}, "over 1 MiB"),
        ({"tags": [1] * 10_001}, "over 10000 values"),
        ({"ts": None}, "'ts' is missing"),
        ({"ts": "01/02/2023"}, "time_format"),
        ({"ts": 20230201}, "time_format"),
        ({"ts": 202302011200}, "time_format"),
        ({"ts": 230201120000}, "time_format"),
        ({"ts": 1e300}, "time_format"),
        ({"ts": T0 + 3_600_001}, "in the future"),
        ({"impression_id": ""}, "'impression_id' is missing"),
        ({"price": "1,234"}, "price is not a number: '1,234'"),
        ({"price": "cheap"}, "price is not a number: 'cheap'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_rejected_alone_with_its_reason(message, reason):
    found, rejects = decode({"impression_id": 1}, message, {"impression_id": 2, "extra": '\\"' + "[" * 99})
    assert found.origin.tolist() == [0, 2]
    assert list(rejects) == [1]
    assert reason in rejects[1]
    assert list(decode(message)[1]) == [0]


@pytest.mark.parametrize("seed", range(3))
def test_mangled_messages_never_spoil_their_neighbours(seed):
    rng, messages = np.random.default_rng(seed), []
    for _ in range(300):
        mangled = np.frombuffer(json.dumps(GOOD).encode(), np.uint8).copy()
        mangled[rng.integers(len(mangled), size=2)] = rng.integers(256, size=2)
        messages += [mangled.tobytes()[: rng.choice([20, 999])], {}]
    found, rejects = decode(*messages)
    assert sorted([*found.origin.tolist(), *rejects]) == list(range(600))
    assert set(found.samples.fingerprints()[found.origin % 2 == 1].tolist()) == {contents({})[0][2]}
    assert all(offset % 2 == 0 for offset in rejects)


def test_a_list_declared_as_categorical_is_refused_by_name():
    with pytest.raises(UserError, match=r"'tags' is categorical.*declare it as multi"):
        Encoder({"tags": "categorical"}, None, None).encode({"tags": pa.array([[1]])}, np.zeros(1))

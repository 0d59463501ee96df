import numpy as np
import pytest

from models.admission import MINUTE_MS, Admission
from models.hashing import mix, mix_all
from models.keymap import ABSENT, KeyMap
from models.samples import Samples, number_keys
from models.table import Column, Table


def as_lists(samples):
    keys = iter(samples.keys.tolist())
    return [[[next(keys) for _ in range(length)] for length in row] for row in samples.lengths.tolist()]


def random_samples(rng, rows, fields):
    lengths = rng.integers(0, 4, (rows, fields)).astype(np.uint16)
    return Samples(rng.integers(1, 2**62, int(lengths.sum())), lengths)


@pytest.mark.parametrize("seed", range(5))
def test_key_map_behaves_like_a_dict(seed):
    rng, ours, plain = np.random.default_rng(seed), KeyMap(), {}
    # Keys that start near the last slot make a long run that wraps, which is where removal can go wrong.
    universe = np.unique(rng.integers(-50, 50, 4000) << 40 | 2**32 - rng.integers(1, 2**26, 4000))
    for _ in range(40):
        added, removed = rng.choice(universe, 300), rng.choice(universe, 300)
        values = rng.integers(0, 10**9, 300)
        ours.put(added, values)
        plain.update(zip(added.tolist(), values.tolist(), strict=True))
        ours.remove(removed)
        for key in removed.tolist():
            plain.pop(key, None)
        assert ours.size == len(plain)
        assert ours.get(universe).tolist() == [plain.get(key, ABSENT) for key in universe.tolist()]


@pytest.mark.parametrize("seed", range(5))
def test_samples_behave_like_nested_lists(seed):
    rng = np.random.default_rng(seed)
    left, right, index = random_samples(rng, 20, 3), random_samples(rng, 20, 2), rng.integers(0, 20, 30)
    rows = as_lists(left)

    assert as_lists(left[index]) == [rows[i] for i in index]
    assert as_lists(Samples.concat([left[:7], left[7:7], left[7:]])) == rows
    assert as_lists(left.beside(right)) == [a + b for a, b in zip(rows, as_lists(right), strict=True)]
    assert as_lists(left.combine(np.array([[2, -1], [-1, -1], [0, 1]]))) == [
        [c, [], [mix(x, y) for x in a for y in b]] for a, b, c in rows
    ]
    columns = [(np.array([k for row in rows for k in row[f]], np.int64), left.lengths[:, f]) for f in range(3)]
    assert as_lists(Samples.from_columns(columns)) == rows


def test_a_scaled_field_has_one_id_and_keeps_its_numbers():
    keys = number_keys(-12345 << 32, np.array([0, -2.5], np.float32))
    samples = Samples(np.array([7, keys[0], 8, 9, keys[1]]), np.array([[1, 1], [1, 0], [1, 1]], np.uint16))

    split, numbers = samples.split_numbers((1,))

    assert numbers.tolist() == [[0], [0], [-2.5]]
    assert split.keys[[0, 2, 3]].tolist() == [7, 8, 9]
    assert split.keys[1] == split.keys[4]


@pytest.mark.parametrize("seed", range(3))
def test_table_rows_follow_their_keys_through_growth_and_removal(seed):
    rng, table, present = np.random.default_rng(seed), Table({"value": Column(1)}), set()
    for _ in range(20):
        new = np.array(list(set(rng.integers(1, 5000, 400).tolist()) - present))
        table.write("value", table.add(mix_all(1, new)), new.astype(np.float32)[:, None])
        gone = np.unique(rng.integers(1, 5000, 300))
        table.remove(mix_all(1, gone))
        present = (present | set(new.tolist())) - set(gone.tolist())
        ids = np.array(sorted(present))
        assert len(table) == len(ids)
        assert table.read("value", table.find(mix_all(1, ids)))[:, 0].tolist() == ids.tolist()


def test_ids_come_in_at_once_while_there_is_room_and_at_their_second_sighting_after():
    admission, keys = Admission(100, expire_after_ms=MINUTE_MS), np.array([1, 2, 3]) * (2**33 + 1)

    assert admission.admit(keys, size=10).tolist() == keys.tolist()
    assert admission.admit(keys[[0, 0, 1]], size=60).tolist() == [keys[0]]
    assert admission.admit(keys[[1, 2]], size=61).tolist() == [keys[1]]
    assert admission.admit(keys[[2, 2]], size=100).tolist() == []

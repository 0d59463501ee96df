"""On a real Feast repo, with SQLite and Parquet."""

import re
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from feast import FeatureView, PushSource
from feast.data_source import PushMode

from featurestore import cache
from featurestore.errors import FeastError, FeastUnavailableError
from featurestore.lookup import OfflineLookup, ServingLookup, Timing, TrainingLookup
from featurestore.view import NEVER, open_views
from ops.feast_repo import create_repo
from streamer.decoding.ids import identify

START = datetime(2024, 1, 1, tzinfo=UTC)
HOUR_MS = 3_600_000


def at(hours):
    return START + timedelta(hours=hours)


def repo(folder, rows, ttl=timedelta(0), key_type=None):
    """A row is (user, score, hour[, hour created])."""
    users, scores, hours, *created = zip(*rows, strict=True)
    columns = {"user": pa.array(users, key_type), "score": scores, "event_timestamp": list(map(at, hours))}
    return create_repo(
        folder,
        {"users": pa.table(columns | ({"created": list(map(at, created[0]))} if created else {}))},
        ttl,
    )


def view(folder):
    return open_views(folder, {"users": ["score"]}, identify)[0]


def scores(lookup, *asked):
    users, hours = zip(*asked, strict=True)
    time_ms = (START.timestamp() * 1000 + np.array(hours) * HOUR_MS).astype(np.int64)
    return lookup.read([pa.array(users)], time_ms)["score"].to_pylist()


LOOKUPS = {
    "replay": lambda v, delay=0: OfflineLookup(v, Timing(delay)),
    "daemon": lambda v, delay=0: TrainingLookup(v, Timing(delay, 30_000)),
}


@pytest.fixture(params=LOOKUPS)
def lookup(request):
    return LOOKUPS[request.param]


def test_values_are_as_of_the_event_and_within_their_ttl(tmp_path, lookup):
    repo(tmp_path, [(1, 10, 0), (1, 11, 5), (2, 20, 1)], ttl=timedelta(hours=10))
    asked = (1, -1), (1, 0), (1, 4.999), (1, 5), (1, 15), (1, 15.001), (2, 2), (3, 2)
    assert scores(lookup(view(tmp_path)), *asked) == [None, 10, 10, 11, 11, None, 20, None]
    assert scores(lookup(view(tmp_path), HOUR_MS), (1, 5.5), (1, 6)) == [10, 11]


def test_a_value_from_later_in_the_same_second_is_not_used(tmp_path, lookup):
    repo(tmp_path, [(1, 10, 0), (1, 11, 1 + 0.8 / 3600)])
    assert scores(lookup(view(tmp_path)), (1, 1 + 0.5 / 3600)) == [10]


def test_a_correction_counts_only_once_it_was_made(tmp_path, lookup):
    repo(tmp_path, [(1, 10, 0, 0), (1, 11, 2, 2), (1, 99, 0, 4), (2, 20, 0, 0), (2, 21, 0, 4)])
    assert scores(lookup(view(tmp_path)), (1, 1), (1, 5), (2, 3), (2, 5)) == [10, 11, 20, 21]


def test_keys_are_not_cast_into_other_entities(tmp_path, lookup):
    repo(tmp_path, [(1, 10, 0), (2**62 + 1, 20, 0)])
    keys = ["1", "1.0", "01", "1.9", "x", None, str(2**63), str(2**62), str(2**62 + 1)]
    assert scores(lookup(view(tmp_path)), *((key, 1) for key in keys)) == [10, 10, *[None] * 6, 20]


def test_text_keys_that_look_like_numbers(tmp_path, lookup):
    repo(tmp_path, [("7", 10, 0), ("007", 20, 0), ("2.0", 30, 0)])
    assert scores(lookup(view(tmp_path)), ("7.0", 1), ("007", 1), ("2.0", 1)) == [10, 20, 30]
    assert scores(lookup(view(tmp_path)), (7, 1)) == [10]


@pytest.mark.parametrize("seed", range(2))
def test_the_as_of_join_agrees_with_feasts_own(tmp_path, lookup, seed):
    rng = np.random.default_rng(seed)
    pairs = sorted({(int(u), int(h)) for u, h in rng.integers(0, [20, 100], (150, 2))})
    store = repo(tmp_path, [(user, n, hour) for n, (user, hour) in enumerate(pairs)], ttl=timedelta(hours=12))
    asked = sorted({(int(u), int(h)) for u, h in rng.integers(0, [22, 120], (200, 2))})
    entities = pd.DataFrame([{"user": user, "event_timestamp": at(hour)} for user, hour in asked])
    theirs = store.get_historical_features(entities, ["users:score"]).to_df().dropna()
    expected = {(row.user, row.event_timestamp): row.score for row in theirs.itertuples()}
    assert len(expected) > 50
    assert scores(lookup(view(tmp_path)), *asked) == [expected.get((user, at(hour))) for user, hour in asked]


def test_a_source_with_other_column_names(tmp_path, lookup):
    store = repo(tmp_path, [(1, 10, 0), (1, 11, 5)])
    path, definition = tmp_path / "data/users.parquet", store.get_feature_view("users")
    pd.read_parquet(path).rename(columns={"user": "uid", "score": "s"}).to_parquet(path)
    definition.batch_source.field_mapping = {"uid": "user", "s": "score"}
    store.apply([definition])
    assert scores(lookup(view(tmp_path)), (1, 1), (1, 6)) == [10, 11]


def test_feast_is_asked_once_for_each_distinct_key_until_the_cache_is_old(tmp_path, monkeypatch):
    repo(tmp_path, [(1, 10, 0), (2, 20, 0)])
    users, asked = view(tmp_path), []
    read_online = users.read_online
    monkeypatch.setattr(
        users, "read_online", lambda keys: asked.append(sorted(keys[0].to_pylist())) or read_online(keys)
    )
    cached, uncached = ServingLookup(users, Timing(cache_ms=60_000)), ServingLookup(users, Timing())
    assert scores(cached, (1, 1), (3, 1), (1, 1)) + scores(cached, (3, 1), (2, 1), (1, 1)) == [
        10,
        None,
        10,
        None,
        20,
        10,
    ]
    assert scores(uncached, (1, 1)) + scores(uncached, (1, 1)) == [10, 10]
    assert asked == [[1, 3], [2], [1], [1]]


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_gives_what_the_store_does_and_asks_for_each_entity_once(seed, monkeypatch):
    monkeypatch.setattr(cache, "_SECOND_LOOK", 0)
    rng, asked = np.random.default_rng(seed), []

    def read_online(keys):
        asked.extend(keys[0].to_pylist())
        return keys[0].to_numpy() * 2, pa.table({"text": keys[0].cast(pa.string())})

    cached = cache.OnlineCache(SimpleNamespace(read_online=read_online, schema=pa.schema({"text": pa.string()})), 10**7)
    for _ in range(300):
        ids = rng.integers(-800, 800, rng.integers(0, 30))
        time_ms, values = cached.read(ids, [pa.array(ids)], 0)
        assert time_ms.tolist() == [2 * n or NEVER for n in ids.tolist()]
        assert values["text"].to_pylist() == [str(n) if n else None for n in ids]
    assert len(asked) == len(set(asked))


@pytest.mark.parametrize(
    ("writer", "reader", "shift"), [("UTC", "EST5", "-5"), ("UTC", "IST-5:30", "+5.5"), ("EST5", "EST5", None)]
)
def test_sqlite_from_another_time_zone_is_refused_before_it_leaks_a_later_value(tmp_path, writer, reader, shift):
    def in_zone(zone, action):
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TZ", zone)
                time.tzset()
                return action()
        finally:
            time.tzset()

    def read():
        return scores(TrainingLookup(view(tmp_path), Timing()), (1, 7), (2, 7))

    in_zone(writer, lambda: repo(tmp_path, [(user, 10 * user + hour, hour) for user in (1, 2) for hour in range(10)]))
    if shift:
        with pytest.raises(FeastError, match=re.escape(f"gives times {shift} hours from those of its history")):
            in_zone(reader, read)
    else:
        assert in_zone(reader, read) == [17, 27]


def test_a_store_that_hangs_is_an_outage_for_the_daemon(tmp_path, monkeypatch):
    repo(tmp_path, [(1, 10, 0)])
    users, released = view(tmp_path), threading.Event()
    monkeypatch.setattr("featurestore.lookup.HANGING_S", 0.01)
    monkeypatch.setattr(users._store.provider, "online_read", lambda *_: released.wait())
    with pytest.raises(FeastUnavailableError, match="did not answer in time"):
        TrainingLookup(users, Timing())
    released.set()


def test_values_outlive_the_cache_for_a_backlog_and_not_for_new_events(tmp_path, monkeypatch):
    repo(tmp_path, [(1, 10, 0)])
    lookup, began = ServingLookup(view(tmp_path), Timing(cache_ms=30_000)), time.monotonic()
    now = (datetime.now(UTC) - START) / timedelta(hours=1)
    reads = []
    for waited_s, hours in ((0, 1), (40, 1), (40, now), (80, 1), (700, 1)):
        monkeypatch.setattr(cache.time, "monotonic", lambda waited_s=waited_s: began + waited_s)
        assert scores(lookup, (1, hours)) == [10]
        reads.append(lookup.view.usage["reads"])
    assert reads == [1, 1, 2, 2, 3]


@pytest.mark.parametrize("mode", [PushMode.ONLINE, PushMode.ONLINE_AND_OFFLINE])
def test_a_pushed_view_must_keep_its_history(tmp_path, mode):
    store = repo(tmp_path, [(1, 10, 0)])
    plain = store.get_feature_view("users")
    source = PushSource(name="pushes", batch_source=plain.batch_source)
    store.apply([FeatureView(name="users", entities=store.list_entities(), schema=plain.schema, source=source)])
    store.push("pushes", pd.DataFrame({"user": [1], "score": [11], "event_timestamp": [at(5)]}), to=mode)
    if mode == PushMode.ONLINE:
        with pytest.raises(FeastError, match=r"give the label away.*log its features in the impression"):
            TrainingLookup(view(tmp_path), Timing())
    else:
        assert scores(TrainingLookup(view(tmp_path), Timing()), (1, 4), (1, 6)) == [10, 11]


def test_an_outage_raises_and_never_looks_like_missing_values(tmp_path):
    repo(tmp_path, [(1, 10, 0), (1, 11, 5)])
    daemon, history = TrainingLookup(view(tmp_path), Timing(cache_ms=30_000)), tmp_path / "data/users.parquet"
    history.rename(tmp_path / "away")
    with pytest.raises(FeastUnavailableError, match="offline store"):
        scores(daemon, (1, 1))
    (tmp_path / "away").rename(history)
    assert scores(daemon, (1, 1)) == [10]


def test_a_replay_needs_no_online_store(tmp_path):
    repo(tmp_path, [(1, 10, 0)])
    path = tmp_path / "feature_store.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"online_store": None}))
    assert scores(OfflineLookup(view(tmp_path), Timing()), (1, 1)) == [10]


def test_what_is_missing_from_the_repo_is_named(tmp_path):
    with pytest.raises(FeastError, match=r"holds no feature_store\.yaml"):
        view(tmp_path)
    repo(tmp_path, [(1, 10, 0)])
    with pytest.raises(FeastError, match=r"no view named 'usres'.*it has users"):
        open_views(tmp_path, {"usres": ["score"]}, identify)
    with pytest.raises(FeastError, match=r"no feature 'age'.*it has score"):
        open_views(tmp_path, {"users": ["age"]}, identify)


def test_a_feature_of_a_type_that_cannot_be_read_is_refused(tmp_path):
    repo(tmp_path, [(1, b"bytes", 0)])
    with pytest.raises(FeastError, match=r"'users' has a feature of an unsupported type.*Bytes"):
        view(tmp_path)

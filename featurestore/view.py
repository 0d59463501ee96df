"""Reading one Feast view, online and offline. Feast takes seconds to import, so it is imported on first use."""

import math
import operator
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeastError, FeastUnavailableError
from featurestore.history import History

# Maps the columns of an entity's key to int64 ids: equal for spellings of the same key, 0 where it is missing.
Identify = Callable[[Sequence[pa.Array]], np.ndarray]

NEVER = np.iinfo(np.int64).min
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")
_ONLINE_BATCH = 2000


def import_feast_lightly() -> None:
    """For freshrank's own processes, where no code of the user's builds Feast objects.

    Feast would import torch, for a second and 300 MB, and spend another second on adding type checks to its classes.
    """
    lacks_torch = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        with patch("typeguard.typechecked", lambda target: target):
            import feast  # noqa: F401
    finally:
        if lacks_torch:
            del sys.modules["torch"]


@contextmanager
def open_repo(repo: Path) -> Iterator[Any]:
    if not (repo / "feature_store.yaml").is_file():
        raise FeastError(f"feast.repo: {repo} holds no feature_store.yaml")
    from feast import FeatureStore

    with _reaching(f"the Feast repo in {repo}"):
        yield FeatureStore(repo_path=str(repo))


def open_views(repo: Path, features: Mapping[str, Sequence[str]], identify: Identify) -> list["View"]:
    """`features` lists the wanted features of each view."""
    from feast import FeatureView

    with open_repo(repo) as store:
        known = {view.name: view for view in store.list_all_feature_views()}
    views = []
    for name, wanted in features.items():
        if name not in known:
            found = ", ".join(sorted(known)) or "none: run `feast apply` there"
            raise FeastError(f"Feast has no view named {name!r} in {repo} (it has {found})")
        definition = known[name]
        if not isinstance(definition, FeatureView):
            raise FeastError(f"Feast view {name!r} has no stored history; log its features in the impression")
        views.append(View(store, definition, wanted, identify))
    return views


class View:
    def __init__(self, store: Any, definition: Any, features: Sequence[str], identify: Identify) -> None:
        from feast.feature_view import DUMMY_ENTITY_ID
        from feast.types import from_feast_to_pyarrow_type

        self.name: str = definition.name
        self.identify = identify
        self.ttl_ms = int(definition.ttl.total_seconds() * 1000) if definition.ttl else None
        self.is_streamed = definition.stream_source is not None
        self.has_corrections = bool(definition.batch_source and definition.batch_source.created_timestamp_column)
        self.usage: Counter[str] = Counter()  # of the online store: reads, microseconds, entities, and absent ones
        self.has_local_times = getattr(store.config.online_store, "type", None) == "sqlite"
        self.call: Callable[[Callable[[], Any]], Any] = operator.call  # makes each read of the online store
        self._store, self._definition = store, definition
        self._key_types = {key.name: key.dtype.to_value_type().name for key in definition.entity_columns}
        self.keys = list(self._key_types)
        if self.keys in ([], [DUMMY_ENTITY_ID]):
            raise FeastError(f"Feast view {self.name!r} has no entity; log its features in the impression")
        for key, kind in self._key_types.items():
            if kind not in ("INT32", "INT64", "STRING"):
                raise FeastError(f"Feast entity {key!r} is of type {kind}; only integers and text are supported")
        types = {feature.name: feature.dtype for feature in definition.features}
        for feature in features:
            if feature not in types:
                raise FeastError(f"Feast view {self.name!r} has no feature {feature!r} (it has {', '.join(types)})")
        try:
            self.schema = pa.schema([(name, from_feast_to_pyarrow_type(types[name])) for name in features])
        except ValueError as error:
            raise FeastError(f"Feast view {self.name!r} has a feature of an unsupported type: {error}") from error

    def read_online(self, keys: Sequence[pa.Array]) -> tuple[np.ndarray, pa.Table]:
        """Each entity's latest values and their times, which are NEVER for an entity that has none."""
        began = time.perf_counter()
        texts = list(zip(*(pc.utf8_trim_whitespace(key.cast(pa.string())).to_pylist() for key in keys), strict=True))
        plain = [tuple(map(_plain, key)) for key in texts]
        found = self._read_entities(plain)
        # "1.0" may be the number 1 or, as a version is, a text key of its own.
        unsure = [i for i, (at, _) in enumerate(found) if at is None and plain[i] != texts[i]]
        for i, result in zip(unsure, self._read_entities([texts[i] for i in unsure]), strict=True):
            found[i] = result
        time_ms = np.array([NEVER if at is None else _epoch_ms(at) for at, _ in found], np.int64)
        columns = [_from_protos([(row or {}).get(f.name) for _, row in found], f.type) for f in self.schema]
        microseconds, absent = round((time.perf_counter() - began) * 1e6), int((time_ms == NEVER).sum())
        self.usage.update(reads=1, microseconds=microseconds, entities=len(time_ms), absent=absent)
        return time_ms, pa.Table.from_arrays(columns, schema=self.schema)

    def _read_entities(self, keys: list[tuple[str, ...]]) -> list[tuple[datetime | None, Any]]:
        entities = [self._entity(key) for key in keys]
        valid = [entity for entity in entities if entity is not None]
        found = []
        for start in range(0, len(valid), _ONLINE_BATCH):
            found += self.call(partial(self._read_batch, valid[start : start + _ONLINE_BATCH]))
        results = iter(found)
        return [(None, None) if entity is None else next(results) for entity in entities]

    def _read_batch(self, entities: list[Any]) -> Any:
        # The provider's own read is several times faster than get_online_features.
        with _reaching(f"the online store of Feast view {self.name!r}"):
            return self._store.provider.online_read(self._store.config, self._definition, entities, self.schema.names)

    def _entity(self, key: tuple[str, ...]) -> Any:
        """None for a key that cannot be of the entity's type. Feast would cast it silently, or fail."""
        entity = _entity_key_class()(join_keys=self.keys)
        for text, kind in zip(key, self._key_types.values(), strict=True):
            value = entity.entity_values.add()
            if kind == "STRING":
                value.string_val = text
                continue
            try:
                setattr(value, "int64_val" if kind == "INT64" else "int32_val", number := int(text))
            except ValueError:
                return None
            if str(number) != text:
                return None
        return entity

    def read_history(self, start_ms: int | None) -> tuple[History, list[pa.Array]]:
        """The offline rows from `start_ms` on, and their key columns, oldest first."""
        source = self._definition.batch_source
        if source is None:
            raise FeastError(f"Feast view {self.name!r} keeps no history; log its features in the impression")
        stored_as = {name: column for column, name in (source.field_mapping or {}).items()}
        keys, features, (time, created) = (
            [stored_as.get(name, name) for name in names]
            for names in (
                self.keys,
                self.schema.names,
                [source.timestamp_field, source.created_timestamp_column],
            )
        )
        with _reaching(f"the offline store of Feast view {self.name!r}"):
            table = self._store.provider.offline_store.pull_all_from_table_or_query(
                config=self._store.config,
                data_source=source,
                join_key_columns=keys,
                feature_name_columns=features,
                timestamp_field=time,
                created_timestamp_column=created or None,
                start_date=None if start_ms is None else datetime.fromtimestamp(max(start_ms, 0) / 1000, UTC),
                end_date=datetime(2200, 1, 1, tzinfo=UTC),
            ).to_arrow()
        for column in (time, *keys):
            table = table.filter(table[column].is_valid())
        table = table.sort_by(time)
        key_columns = [table[key].combine_chunks() for key in keys]
        time_ms = _ceil_ms(table[time])
        known_ms = _ceil_ms(table[created]) if created else time_ms
        try:
            values = table.select(features).rename_columns(self.schema.names).cast(self.schema, safe=False)
        except pa.ArrowException as error:
            raise FeastError(f"Feast view {self.name!r} holds values that are not of its types: {error}") from error
        return History(self.identify(key_columns), time_ms, known_ms, values), key_columns


@contextmanager
def _reaching(what: str) -> Iterator[None]:
    # Each of Feast's many back ends raises exceptions of its own.
    try:
        yield
    except Exception as error:
        raise FeastUnavailableError(f"cannot read {what}: {type(error).__name__}: {error}") from error


@cache
def _entity_key_class() -> Any:
    from feast.protos.feast.types.EntityKey_pb2 import EntityKey

    return EntityKey


def _plain(text: str) -> str:
    match = "." in text and _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else text


def _epoch_ms(time: datetime) -> int:
    return math.ceil((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1000)


def _ceil_ms(times: pa.ChunkedArray) -> np.ndarray:
    """Rounded up, so that a value never seems older than it is."""
    return -(-times.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()).fill_null(0).to_numpy() // 1000)


def _from_protos(protos: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_string(kind):
        values = [getattr(p, name) if p is not None and (name := p.WhichOneof("val")) else None for p in protos]
    else:
        from feast.type_map import feast_value_type_to_python_type

        values = [None if proto is None else feast_value_type_to_python_type(proto) for proto in protos]
    return pa.array(values, kind)

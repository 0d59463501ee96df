"""Makes a local Feast repo from Arrow tables, for the demo, the examples and the benchmarks."""

import contextlib
import io
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

SQLITE = {"type": "sqlite", "path": "data/online.db"}


def create_repo(
    folder: Path,
    views: Mapping[str, pa.Table],
    ttl: timedelta = timedelta(0),
    online_store: Mapping[str, Any] = SQLITE,
) -> Any:
    """Apply and materialize one view for each table, and return the FeatureStore.

    A table's first column is its entity. `event_timestamp` and, if there is one, `created` are its times.
    """
    from feast import Entity, FeatureStore, FeatureView, Field, FileSource
    from feast.type_map import pa_to_feast_value_type
    from feast.types import from_value_type

    (folder / "data").mkdir(parents=True, exist_ok=True)
    settings = {
        "project": "freshrank",
        "provider": "local",
        "registry": "data/registry.db",
        "online_store": dict(online_store),
        "entity_key_serialization_version": 3,
    }
    (folder / "feature_store.yaml").write_text(yaml.safe_dump(settings))
    entities, definitions = {}, []
    for name, table in views.items():
        pq.write_table(table, folder / "data" / f"{name}.parquet")
        types = {
            field.name: pa_to_feast_value_type(str(field.type).replace("<l:", "<item:").replace("<element:", "<item:"))
            for field in table.schema
            if field.name not in ("event_timestamp", "created")
        }
        key = table.column_names[0]
        entities[key] = Entity(name=key, join_keys=[key], value_type=types[key])
        source = FileSource(
            name=name,
            path=f"data/{name}.parquet",
            timestamp_field="event_timestamp",
            created_timestamp_column="created" if "created" in table.column_names else "",
        )
        schema = [Field(name=column, dtype=from_value_type(kind)) for column, kind in types.items()]
        definitions.append(FeatureView(name=name, entities=[entities[key]], schema=schema, source=source, ttl=ttl))
    store = FeatureStore(repo_path=str(folder.resolve()))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        store.apply([*entities.values(), *definitions])
        store.materialize(datetime(1971, 1, 1, tzinfo=UTC), datetime.now(UTC))
    return store

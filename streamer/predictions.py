"""predictions.parquet: each trained impression's key, time, label and score as served."""

from collections.abc import Sequence
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer import sql
from streamer.events import Events
from streamer.metrics import sigmoid

_OWN_COLUMNS = ("time", "label", "prediction")
_SCHEMA = pa.schema({"origin": pa.int64(), "time_ms": pa.int64(), "label": pa.int8(), "prediction": pa.float64()})
_ROWS_PER_WRITE = 250_000


def save_keys(database: duckdb.DuckDBPyConnection, fields: Sequence[str], key: Sequence[str], folder: Path) -> None:
    """The loop knows an impression by its row alone. This keeps each row's key until the end."""
    columns = []
    for name in key:
        column = f"f{fields.index(name)}"
        plain_integers = (
            f"SELECT bool_and(coalesce(TRY_CAST({column} AS BIGINT)::VARCHAR, '') = {column}) FROM impressions"
        )
        is_text = database.sql(f"SELECT {column} FROM impressions").types == ["VARCHAR"]
        cast = "::BIGINT" if is_text and database.sql(plain_integers).fetchall() == [(True,)] else ""
        columns.append(f"{column}{cast} AS {sql.identifier(f'key_{name}' if name.lower() in _OWN_COLUMNS else name)}")
    keys = f"SELECT origin AS __origin, {', '.join(columns)} FROM impressions WHERE problem IS NULL"
    database.sql(keys).to_parquet(str(folder / "keys.parquet"))


class Predictions:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer = pq.ParquetWriter(folder / "scores.parquet", _SCHEMA, use_dictionary=False, compression="none")
        self._pending: list[tuple[np.ndarray, ...]] = []
        self._rows = 0

    def add(self, impressions: Events, labels: np.ndarray) -> None:
        self._pending.append((impressions.origin, impressions.time_ms, labels, impressions.logit))
        self._rows += len(labels)
        if self._rows >= _ROWS_PER_WRITE:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            origins, time_ms, labels, logits = map(np.concatenate, zip(*self._pending, strict=True))
            self._writer.write(pa.table([origins, time_ms, labels.astype(np.int8), sigmoid(logits)], schema=_SCHEMA))
        self._pending, self._rows = [], 0

    def finish(self, database: duckdb.DuckDBPyConnection, path: Path) -> None:
        self._flush()
        self._writer.close()
        scores, keys = (sql.literal(str(self._folder / f"{name}.parquet")) for name in ("scores", "keys"))
        database.sql(f"""
            SELECT keys.* EXCLUDE (__origin), make_timestamp_ms(scores.time_ms)::TIMESTAMPTZ AS time,
                scores.label, scores.prediction
            FROM read_parquet({scores}, file_row_number = true) AS scores
            JOIN read_parquet({keys}) AS keys ON scores.origin = keys.__origin
            ORDER BY scores.file_row_number""").to_parquet(str(path))

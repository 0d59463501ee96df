"""predictions.parquet: each trained impression's key, time, label and scores as served."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamer.metrics import sigmoid


class Predictions:
    """The loop knows an impression by its `origin` alone, so this holds the keys while their windows are open."""

    def __init__(self, path: Path, key_schema: pa.Schema, other_runs: Sequence[str]) -> None:
        own = [("time", pa.timestamp("us", "UTC")), ("label", pa.int64()), ("prediction", pa.float64())]
        own += [(f"prediction_{name}", pa.float64()) for name in other_runs]
        keys = [(f"key_{f.name}" if f.name.lower() in dict(own) else f.name, f.type) for f in key_schema]
        self._schema = pa.schema([*keys, *own])
        self._writer = pq.ParquetWriter(path, self._schema, use_dictionary=["label"], write_statistics=["time"])
        self._keys: list[pa.Table] = []
        self._first_origin = 1

    def hold(self, keys: pa.Table) -> None:
        """As `Leg.keys`."""
        self._keys += [keys] if len(keys) else []

    def write(self, origins: np.ndarray, time_ms: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> None:
        first, last = int(origins.min()), int(origins.max())
        keys = pa.concat_tables(self._keys)[first - self._first_origin : last + 1 - self._first_origin]
        scores = [pa.array(sigmoid(row), from_pandas=True) for row in logits]
        columns = [*keys.take(origins - first).columns[:-1], time_ms * 1000, labels.astype(np.int64), *scores]
        self._writer.write(pa.table(columns, schema=self._schema))

    def forget_before(self, time_ms: int) -> None:
        while self._keys and (pc.max(self._keys[0].columns[-1]).as_py() or 0) < time_ms:
            self._first_origin += len(self._keys.pop(0))

    def close(self) -> None:
        self._writer.close()

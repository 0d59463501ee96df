"""One row for each key, in columns that grow together."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from models.jit import kernel
from models.keymap import ABSENT, KeyMap
from models.vectors import prefetch

NO_KEYS = np.empty(0, np.int64)


class Column(NamedTuple):
    width: int
    dtype: torch.dtype = torch.float32
    device: torch.device = torch.device("cpu")
    fill: float = 0


class Table:
    """Rows 0 to len - 1 are in use. A removal moves rows, so row numbers must not be kept across one.

    The table notes which keys were changed or removed since `forget_changes` was last called.
    """

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._specs = {**columns, "key": Column(1, torch.int64), "changed": Column(1, torch.bool)}
        self._columns: dict[str, torch.Tensor] = {}
        self._host: dict[str, np.ndarray] = {}  # views of those in host memory: numpy is quicker with a few rows
        for name, spec in self._specs.items():
            self._set(name, _allocate(spec, 1024))
        self._map = KeyMap()
        self._removed: list[np.ndarray] = []

    def _set(self, name: str, column: torch.Tensor) -> None:
        self._columns[name] = column
        if column.is_cpu:
            self._host[name] = column.numpy()

    def __len__(self) -> int:
        return self._map.size

    def __getitem__(self, name: str) -> torch.Tensor:
        """A column, [capacity, width]. Adding keys may replace it with a longer one."""
        return self._columns[name]

    def flat(self, name: str) -> np.ndarray:
        """A view of the used rows of a host column of width 1."""
        return self._host[name][: self._map.size, 0]

    def find(self, keys: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Each key's row, or ABSENT."""
        return self._map.get(keys, out)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Give rows to distinct keys that have none."""
        start, stop = len(self), len(self) + len(keys)
        for name, spec in self._specs.items():
            if stop > len(self._columns[name]):
                longer = _allocate(spec, max(stop, len(self._columns[name]) * 3 // 2))
                longer[:start] = self._columns[name][:start]
                self._set(name, longer)
            self._host.get(name, self._columns[name])[start:stop] = spec.fill
        rows = np.arange(start, stop)
        self._map.put(keys, rows)
        self.flat("key")[start:] = keys
        return rows

    def remove(self, keys: np.ndarray) -> None:
        """Drop distinct keys, and fill their places with the last rows."""
        rows = self.find(keys)
        keys, rows = keys[rows != ABSENT], rows[rows != ABSENT]
        if not len(rows):
            return
        size = len(self) - len(rows)
        holes, movers = rows[rows < size], np.setdiff1d(np.arange(size, len(self)), rows)
        self._map.remove(keys)
        for name in self._columns:
            self.write(name, holes, self.read(name, movers))
        self._map.put(self.flat("key")[holes], holes)
        self._removed.append(keys)

    def read(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """A copy of some rows of a column, or of all."""
        column = self._columns[name]
        if rows is None:
            return column[: len(self)].to("cpu", copy=True).numpy()
        if name in self._host:
            return self._host[name].take(rows, axis=0)
        return column[torch.from_numpy(rows).to(column.device)].cpu().numpy()

    def write(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        if name in self._host:
            return _write_rows(self._host[name], rows, values)
        column = self._columns[name]
        index, source = torch.from_numpy(rows), torch.from_numpy(values)
        column.index_copy_(0, index.to(column.device), source.to(column.device))
        return None

    def changes(self) -> tuple[np.ndarray, np.ndarray]:
        """The changed rows, and the removed keys."""
        removed = np.unique(np.concatenate(self._removed)) if self._removed else NO_KEYS
        return np.flatnonzero(self.flat("changed")), removed

    def forget_changes(self) -> None:
        self.flat("changed")[:] = False
        self._removed.clear()


def _allocate(spec: Column, capacity: int) -> torch.Tensor:
    if spec.device.type != "cpu":
        return torch.empty(capacity, spec.width, dtype=spec.dtype, device=spec.device)
    # numpy asks for huge pages, which speeds up random reads. Spare rows take no memory until they are written.
    return torch.from_numpy(np.empty((capacity, spec.width), torch.empty(0, dtype=spec.dtype).numpy().dtype))


@kernel
def _write_rows(column: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    if values.shape != (len(rows), column.shape[1]):
        raise ValueError("the values do not fit the column")
    for i in range(len(rows)):
        prefetch(column, rows[min(i + 16, len(rows) - 1)] * column.shape[1])
        for k in range(column.shape[1]):
            column[rows[i], k] = values[i, k]

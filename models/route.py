"""Between a worker's keys and the workers that own their rows."""

import numpy as np
import torch
from torch import Tensor

from models.keymap import ABSENT, KeyMap
from models.table import Table
from models.torch_group import TorchGroup


class Route:
    """`cells` gives each of the keys its place among the distinct ones. `asked` are the keys that came here."""

    def __init__(self, group: TorchGroup, keys: np.ndarray) -> None:
        self._group, self.places = group, KeyMap()
        self.cells, distinct = self.places.number(keys)
        shares = group.shares(distinct)
        asked = [part.view(np.int64) for part in group.exchange_bytes([distinct[own].view(np.uint8) for own in shares])]
        self.asked, self._order = np.concatenate(asked), torch.from_numpy(np.concatenate(shares))
        self._back = torch.empty_like(self._order).scatter_(0, self._order, torch.arange(len(distinct)))
        self._sent, self._coming = list(map(len, shares)), list(map(len, asked))

    def pull(self, column: Tensor, rows: np.ndarray) -> Tensor:
        """A value for each distinct key, where `rows` are those of `asked`. A key without a row gets zeros."""
        index = torch.from_numpy(rows).to(column.device)
        values = column.index_select(0, index.clamp(min=0))
        values.index_fill_(0, torch.from_numpy(np.flatnonzero(rows == ABSENT)).to(column.device), 0)
        received = self._group.all_to_all(values, self._coming, self._sent)
        return received.index_select(0, self._back.to(column.device))

    def push(self, values: Tensor) -> Tensor:
        """From a value for each distinct key to one for each of `asked`."""
        return self._group.all_to_all(values.index_select(0, self._order.to(values.device)), self._sent, self._coming)


class Borrowed:
    """Some columns of some keys, from all workers. It is read as a `Table` is."""

    def __init__(self, group: TorchGroup, table: Table, keys: np.ndarray, names: tuple[str, ...]) -> None:
        route = Route(group, keys)
        rows = table.find(route.asked)
        self.find = route.places.get
        self._columns = {name: route.pull(table[name], rows) for name in names}

    def __getitem__(self, name: str) -> Tensor:
        return self._columns[name]

    def flat(self, name: str) -> np.ndarray:
        return self._columns[name].numpy()[:, 0]

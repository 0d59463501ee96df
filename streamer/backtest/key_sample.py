"""All rows of as many keys as fit in a fixed space."""

import numpy as np


class KeySample:
    """Keys are hashes, so those with their lowest bits at zero are a fair sample, and the same in any order of rows."""

    def __init__(self, most_rows: int) -> None:
        self._most_rows, self._rows, self._mask = most_rows, 0, 0
        self._parts: list[tuple[np.ndarray, ...]] = []

    @property
    def share(self) -> float:
        return 1 / (self._mask + 1)

    def add(self, keys: np.ndarray, *columns: np.ndarray) -> None:
        """Rows with the key 0 are left out."""
        kept = np.flatnonzero((keys & self._mask == 0) & (keys != 0))
        self._parts.append(tuple(column[kept] for column in (keys, *columns)))
        self._rows += len(kept)
        if self._rows > self._most_rows:
            everything, self._parts, self._rows = self.columns(), [], 0
            self._mask = 2 * self._mask + 1
            self.add(*everything)

    def columns(self) -> list[np.ndarray]:
        """The keys, and then the other columns. Empty if nothing was added."""
        return [np.concatenate(column) for column in zip(*self._parts, strict=True)]

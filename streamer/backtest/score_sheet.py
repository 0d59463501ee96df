"""One run's scores on disk, until the main run has the labels for them."""

from pathlib import Path

import numpy as np

from streamer.events import Events


class ScoreSheet:
    """Bits are stored inverted, so a row that was never written reads as NaN. No mapping is kept, nor its memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    def _mapped(self, origins: np.ndarray) -> np.ndarray:
        return np.memmap(self._path, np.int32, "r+", shape=int(origins.max()) + 1)

    def write(self, impressions: Events, logits: np.ndarray) -> None:
        self._mapped(impressions.origin)[impressions.origin] = ~logits.view(np.int32)

    def read(self, origins: np.ndarray) -> np.ndarray:
        return (~np.asarray(self._mapped(origins)[origins])).view(np.float32)

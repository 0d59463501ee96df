"""Reports when the served loss rises, by river's ADWIN. It changes nothing in training."""

from collections import deque
from typing import Any

import numpy as np
from river.drift import ADWIN

from streamer.alarms import log
from streamer.units import format_time

_BLOCK_ROWS = 256
# ADWIN wants noise of order 1. One row's loss deviates by about 0.4, whatever the click rate.
_SCALE = 2 / _BLOCK_ROWS**0.5
_REMEMBERED_BLOCKS, _REMEMBERED_DRIFTS = 4096, 100


class Drift:
    def __init__(self) -> None:
        self.found_ms: deque[int] = deque(maxlen=_REMEMBERED_DRIFTS)
        self._detector = ADWIN(clock=4)
        self._blocks: deque[float] = deque(maxlen=_REMEMBERED_BLOCKS)  # since the last change
        self._unfilled = np.empty(0)

    def watch(self, losses: np.ndarray, now_ms: int) -> None:
        losses = np.concatenate([self._unfilled, losses[np.isfinite(losses)]])
        whole = len(losses) // _BLOCK_ROWS * _BLOCK_ROWS
        self._unfilled = losses[whole:].copy()
        for block in (losses[:whole].reshape(-1, _BLOCK_ROWS).sum(axis=1) * _SCALE).tolist():
            before = self._detector.estimation
            self._detector.update(block)
            self._blocks.append(block)
            if self._detector.drift_detected:
                if self._detector.estimation > before and now_ms not in self.found_ms:
                    self.found_ms.append(now_ms)
                    usual = before / _SCALE / _BLOCK_ROWS
                    log.warning(
                        "drift at %s: the served log loss has risen from %.4f", format_time(now_ms), usual
                    )
                self._detector = self._detector.clone()
                self._blocks.clear()

    def state(self) -> dict[str, Any]:
        return {"found_ms": list(self.found_ms), "blocks": np.array(self._blocks), "unfilled": self._unfilled}

    def restore(self, state: dict[str, Any]) -> None:
        """ADWIN could be saved only as a pickle, so it is fed its recent blocks again."""
        self.found_ms.extend(state["found_ms"])
        self._blocks.extend(state["blocks"].tolist())
        self._unfilled = state["unfilled"]
        for block in self._blocks:
            self._detector.update(block)

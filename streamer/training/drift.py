"""Reports when the served loss rises, by river's ADWIN."""

from collections import deque
from statistics import fmean
from typing import Any

import numpy as np
from river.drift import ADWIN

from streamer.logs import log
from streamer.units import format_time

_BLOCK_ROWS = 256
# ADWIN wants noise of order 1. One row's loss deviates by about 0.4, whatever the click rate.
_SCALE = 2 / _BLOCK_ROWS**0.5
_MOST_BLOCKS, _REMEMBERED_DRIFTS = 16_384, 100


class Drift:
    def __init__(self) -> None:
        self.found_ms: deque[int] = deque(maxlen=_REMEMBERED_DRIFTS)
        self._start_with([])
        self._unfilled = np.empty(0)

    def watch(self, losses: np.ndarray, now_ms: int) -> bool:
        """Has the loss risen?"""
        losses = np.concatenate([self._unfilled, losses[np.isfinite(losses)]])
        whole = len(losses) // _BLOCK_ROWS * _BLOCK_ROWS
        self._unfilled = losses[whole:].copy()
        risen = False
        for block in (losses[:whole].reshape(-1, _BLOCK_ROWS).sum(axis=1) * _SCALE).tolist():
            self._detector.update(block)
            self._blocks.append(block)
            if self._detector.drift_detected:
                # The detector has dropped the blocks from before the change.
                risen |= self._detector.estimation > fmean(self._blocks)
                self._start_with([])
            elif len(self._blocks) == _MOST_BLOCKS:
                self._start_with(self._blocks[_MOST_BLOCKS // 2 :])
        if risen:
            self.found_ms.append(now_ms)
            log.info("drift at %s: the served log loss has risen", format_time(now_ms))
        return risen

    def _start_with(self, blocks: list[float]) -> None:
        """ADWIN could be saved only as a pickle, so its state is kept as the blocks that it was fed."""
        self._detector, self._blocks = ADWIN(clock=4), blocks
        for block in blocks:
            self._detector.update(block)

    def state(self) -> dict[str, Any]:
        return {"found_ms": list(self.found_ms), "blocks": np.array(self._blocks), "unfilled": self._unfilled}

    def restore(self, state: dict[str, Any]) -> None:
        self.found_ms.extend(state["found_ms"])
        self._unfilled = state["unfilled"]
        self._start_with(state["blocks"].tolist())

"""The training step as one CUDA graph, fed from pinned memory while the previous step runs."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from models.config import TrainConfig
from models.model import Model
from models.step import Batch, Step

_BATCHES_IN_FLIGHT = 16  # they keep the GPU busy while the next keys are looked up


class _Slot:
    """One batch on its way to the GPU."""

    def __init__(self, like: Tensor) -> None:
        self.pinned = torch.empty_like(like, device="cpu", pin_memory=True)
        self.on_device = torch.empty_like(like)
        self.used = torch.cuda.Event()


class GraphedStep(Step):
    """A graph has fixed shapes and addresses.

    So short batches are padded, and it is captured again when the table moves or a batch has more keys.
    """

    def __init__(self, model: Model, config: TrainConfig, eager: bool = False) -> None:
        super().__init__(model, config, eager)
        self._bags = config.batch_size * (model.shape.fields + model.shape.wide_fields)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._captured_table = 0
        self._copying = torch.cuda.Stream(model.device)
        self._allocate(self._bags)

    def _allocate(self, cells: int) -> None:
        """One int32 buffer holds a batch's labels, numbers, starts and rows, so one copy moves it."""
        scaled = len(self.model.shape.scaled)
        self._sections = [self.batch_size, self.batch_size * scaled, self._bags + 1, cells]
        self._inputs = torch.empty(sum(self._sections), dtype=torch.int32, device=self.model.device)
        labels, numbers, starts, rows = self._inputs.split(self._sections)
        self._batch = Batch(
            rows,
            starts,
            numbers.view(torch.float32).view(self.batch_size, scaled),
            labels.view(torch.float32),
        )
        torch.cuda.synchronize(self.model.device)  # copies to the old buffers may be under way
        self._slots = deque(_Slot(self._inputs) for _ in range(_BATCHES_IN_FLIGHT))
        self._graph = None

    def _step_arrays(self, rows: np.ndarray, starts: np.ndarray, numbers: np.ndarray, labels: np.ndarray) -> Tensor:
        self._upload(rows[starts[0] : starts[-1]], starts, numbers, labels)
        if self._graph is None or self._captured_table != len(self.model.table["embedding"]):
            return self._step_and_capture()[: len(labels)]
        self._graph.replay()
        return self._logits[: len(labels)]

    def _upload(self, rows: np.ndarray, starts: np.ndarray, numbers: np.ndarray, labels: np.ndarray) -> None:
        if len(rows) > len(self._batch.rows):
            self._allocate(len(rows) * 5 // 4)
        self._slots.rotate()
        slot = self._slots[0]
        slot.used.synchronize()
        staged_labels, staged_numbers, staged_starts, staged_rows = np.split(
            slot.pinned.numpy(), np.cumsum(self._sections[:3])
        )
        staged_labels.view(np.float32)[: len(labels)] = labels
        staged_labels.view(np.float32)[len(labels) :] = -1
        staged_numbers.view(np.float32)[: numbers.size] = numbers.reshape(-1)
        staged_numbers[numbers.size :] = 0
        np.subtract(starts, starts[0], out=staged_starts[: len(starts)])
        staged_starts[len(starts) :] = len(rows)
        staged_rows[: len(rows)] = rows
        with torch.cuda.stream(self._copying):
            slot.on_device.copy_(slot.pinned, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copying)
        self._inputs.copy_(slot.on_device)
        slot.used.record()

    def _step_and_capture(self) -> Tensor:
        """A real step doubles as the warm-up that a capture needs. The capture itself runs nothing."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            logits = self(self._batch)
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._logits = self(self._batch)
        self._captured_table = len(self.model.table["embedding"])
        return logits

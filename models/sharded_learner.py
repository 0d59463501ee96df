"""A learner whose rows are spread over a group's workers, and whose network they all have."""

import numpy as np
import torch
from torch import Tensor

from models.learner import Learner
from models.route import Route
from models.samples import Samples
from models.step import Batch
from models.torch_group import TorchGroup


class ShardedLearner(Learner):
    """A step takes a batch from each worker. One that has run out of rows still serves its own, and adds zeros."""

    def _steps(self, samples: Samples, labels: np.ndarray, now_ms: int) -> list[Tensor]:
        size, longest = self.step.batch_size, int(self.model.group.numbers(len(samples)).max())
        with self.model.on_device():
            return [self._step(samples[i : i + size], labels[i : i + size], now_ms) for i in range(0, longest, size)]

    def _step(self, samples: Samples, labels: np.ndarray, now_ms: int) -> Tensor:
        model, step, group = self.model, self.step, self.model.group
        assert isinstance(group, TorchGroup)
        samples, numbers = samples.split_numbers(model.shape.scaled)
        route = Route(group, samples.keys)
        rows = self.claim_rows(route.asked, now_ms)
        borrowed = route.pull(model.table["embedding"], rows)
        if len(samples):
            arrays = route.cells, samples.bag_starts(), numbers, labels.astype(np.float32)
            batch = Batch(*(torch.from_numpy(array).to(model.device) for array in arrays))
            logits, dense, sparse = step.differentiate(borrowed, batch)
            by_row = model.kernels.row_gradients(borrowed, batch.rows, batch.starts, *sparse)
        else:
            logits, dense, by_row = borrowed.new_empty(0), list(map(torch.zeros_like, step.parameters)), borrowed
        flat = torch.cat([*(gradient.reshape(-1) for gradient in dense), borrowed.new_tensor([len(samples)])])
        self._update(torch.from_numpy(rows).to(model.device), route.push(by_row))
        *sums, trained = group.sum(flat).split([*(gradient.numel() for gradient in dense), 1])
        step.update_network([total.view_as(like) for total, like in zip(sums, dense, strict=True)], trained[0].long())
        return logits

    def _update(self, rows: Tensor, gradients: Tensor) -> None:
        """As for a batch with one field. A row that several workers have used is summed, and stepped once."""
        if len(rows):
            starts = torch.arange(len(rows) + 1, dtype=torch.int32, device=rows.device)
            self.step.update_rows(rows, starts, gradients[:, None, :-1].contiguous(), gradients[:, -1:].contiguous())

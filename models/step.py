"""One training step: look up, score, differentiate, update."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.config import TrainConfig
from models.kernels import Adagrad
from models.model import Model

# Below this, the casts cost more than the faster products save.
_SMALLEST_BFLOAT16_BATCH = 256


class Batch(NamedTuple):
    """`rows` and `starts` as in `models.kernels`. `labels` is float32 [batch], and -1 marks padding."""

    rows: Tensor
    starts: Tensor
    labels: Tensor


class Adam:
    """torch's fused Adam, without torch.optim's overhead in every step and its two seconds of imports."""

    def __init__(self, parameters: dict[str, Tensor], rate: float, device: torch.device) -> None:
        self._parameters = list(parameters.values())
        self._rate = rate
        self._means = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self._squares = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self._steps = torch.zeros((), device=device)

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        if not gradients:
            return
        self._steps += 1
        torch._fused_adam_(
            self._parameters, gradients, list(self._means.values()), list(self._squares.values()), [],
            [self._steps] * len(gradients), lr=self._rate, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8,
            amsgrad=False, maximize=False,
        )  # fmt: skip

    def reset(self) -> None:
        for value in (self._steps, *self._means.values(), *self._squares.values()):
            value.zero_()

    def state(self) -> dict[str, Any]:
        return {
            "steps": self._steps.item(),
            "means": {name: value.to("cpu", copy=True).numpy() for name, value in self._means.items()},
            "squares": {name: value.to("cpu", copy=True).numpy() for name, value in self._squares.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._steps.fill_(state["steps"])
        for name in self._means:
            self._means[name].copy_(torch.from_numpy(state["means"][name]))
            self._squares[name].copy_(torch.from_numpy(state["squares"][name]))


class Step:
    """Minimizes the log loss, summed over the batch."""

    def __init__(self, model: Model, config: TrainConfig) -> None:
        self.model = model
        self.batch_size = config.batch_size
        parameters: dict[str, Tensor] = {n: p for n, p in model.network.named_parameters() if p.requires_grad}
        self._parameters = list(parameters.values())
        self.adam = Adam(parameters, config.dense_rate, model.device)
        self._update = model.kernels.Updater(Adagrad(config.embedding_rate, config.weight_rate))
        self._bfloat16 = _wants_bfloat16(config, model.device)

    def __call__(self, batch: Batch) -> Tensor:
        """Learn from the batch, and return its logits from before the step."""
        model, table = self.model, self.model.table
        embeddings, weights = model.gather(batch.rows, batch.starts)
        inputs = [embeddings.requires_grad_(), weights.requires_grad_(), *self._parameters]
        # Each new shape makes the CPU's library compile bfloat16 code again, so short batches go without.
        bfloat16 = self._bfloat16 and len(batch.labels) == self.batch_size
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
            logits = model.network(embeddings, weights).float()
        errors = (torch.sigmoid(logits.detach()) - batch.labels) * (batch.labels >= 0)
        gradients = [g.contiguous() for g in _gradients(logits, inputs, errors)]
        self.adam.step(gradients[2:])
        self._update(table["embedding"], table["squares"], batch.rows, batch.starts, *gradients[:2])
        return logits.detach()

    def run(self, rows: np.ndarray, starts: np.ndarray, labels: np.ndarray) -> Tensor:
        """Step through consecutive batches."""
        fields = (len(starts) - 1) // len(labels)
        logits = torch.empty(len(labels), device=self.model.device)
        for first in range(0, len(labels), self.batch_size):
            last = min(first + self.batch_size, len(labels))
            bags = starts[first * fields : last * fields + 1]
            logits[first:last] = self._step_arrays(rows, bags, labels[first:last])
        return logits

    def _step_arrays(self, rows: np.ndarray, starts: np.ndarray, labels: np.ndarray) -> Tensor:
        return self(Batch(torch.from_numpy(rows), torch.from_numpy(starts), torch.from_numpy(labels)))


def _gradients(logits: Tensor, inputs: list[Tensor], errors: Tensor) -> tuple[Tensor, ...]:
    # Passing `errors` as grad_outputs would make torch import sympy, which takes a second.
    return torch.autograd.grad(torch.dot(logits, errors), inputs, materialize_grads=True)


def _wants_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return config.batch_size >= _SMALLEST_BFLOAT16_BATCH and torch.cpu._is_avx512_bf16_supported()

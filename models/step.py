"""One training step: look up, score, differentiate, update."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from models.config import TrainConfig
from models.kernels import Adagrad
from models.model import Model

# Below this, the casts cost more than the faster products save.
_SMALLEST_BFLOAT16_BATCH = 256
_LARGEST_EAGER_LOGIT = 2.0


class Batch(NamedTuple):
    """`rows` and `starts` as in `models.kernels`, float32 [batch, scaled] and float32 [batch]. Label -1 is padding."""

    rows: Tensor
    starts: Tensor
    numbers: Tensor
    labels: Tensor


class Adam:
    """torch's fused Adam, without torch.optim's overhead in every step and its two seconds of imports."""

    def __init__(self, parameters: dict[str, Tensor], rate: float, device: torch.device) -> None:
        self._rate = rate
        # The GPU kernel gives 65,536 values to a block. In about thirty pieces, a small network fills more of it.
        total = sum(value.numel() for value in parameters.values())
        self._piece = max(total // 24, 1024) // 4 * 4 if device.type == "cuda" else None
        self._means = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self._squares = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self._steps = torch.zeros((), device=device)
        self._pieces = [self._split(group.values()) for group in (parameters, self._means, self._squares)]

    def _split(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        if self._piece is None:
            return list(tensors)
        return [piece for tensor in tensors for piece in tensor.detach().view(-1).split(self._piece)]

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        if not gradients:
            return
        self._steps += 1
        values, means, squares = self._pieces
        torch._fused_adam_(
            values, self._split(gradients), means, squares, [], [self._steps] * len(values),
            lr=self._rate, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8,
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
    """Minimizes the log loss, summed over the batch.

    The network always learns the true click rate p. What it is fed may be skewed, and is then compared with
    the logit that p has in the skewed stream: that of p / negative_rate odds with down-sampling, and log p when
    every impression comes `eager`ly as a negative (Ktena et al., RecSys 2019).
    """

    def __init__(self, model: Model, config: TrainConfig, eager: bool = False) -> None:
        self.model = model
        self.batch_size = config.batch_size
        parameters: dict[str, Tensor] = {n: p for n, p in model.network.named_parameters() if p.requires_grad}
        self._parameters = list(parameters.values())
        self.adam = Adam(parameters, config.dense_rate, model.device)
        l1 = config.ftrl_l1 if config.weight_optimizer == "ftrl" else 0.0
        self._update = model.kernels.Updater(Adagrad(config.embedding_rate, config.weight_rate, l1))
        self._bfloat16 = _wants_bfloat16(config, model.device)
        self._eager, self._offset = eager, -math.log(config.negative_rate)
        self._counters = [b for name, b in model.network.named_buffers() if name.endswith("rows_trained")]

    def __call__(self, batch: Batch) -> Tensor:
        """Learn from the batch, and return its logits from before the step."""
        model, table = self.model, self.model.table
        # Each new shape makes the CPU's library compile bfloat16 code again, so short batches go without.
        bfloat16, fm = self._bfloat16 and len(batch.labels) == self.batch_size, None
        if model.fuses_fm:
            embeddings, weights, fm = model.gather_fm(
                batch.rows, batch.starts, torch.bfloat16 if bfloat16 else torch.float32
            )
        else:
            embeddings, weights = model.gather(batch.rows, batch.starts)
        inputs = [embeddings.requires_grad_(), weights.requires_grad_(), *self._parameters]
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
            logits = model.forward_fm(embeddings, fm) if fm else model.forward(embeddings, weights, batch.numbers)
        real = batch.labels >= 0
        errors = (torch.sigmoid(self._as_fed(logits.detach())) - batch.labels) * real
        gradients = [g.contiguous() for g in _gradients(logits, inputs, errors)]
        self.adam.step(gradients[2:])
        sparse = *gradients[:2], *([fm._replace(values=errors.numpy())] if fm else [])
        self._update(table["embedding"], table["squares"], batch.rows, batch.starts, *sparse)
        for counter in self._counters:
            counter += real.sum()
        return logits.detach()

    def _as_fed(self, logits: Tensor) -> Tensor:
        if self._eager:
            # log p cannot pass 0. Without the added slope, chance would push a popular id's logit up for ever.
            logits = logsigmoid(logits) + (logits - _LARGEST_EAGER_LOGIT).relu()
        return logits + self._offset if self._offset else logits

    def true_logit(self, fed_rate: float) -> float:
        """The logit of the click rate that makes this share of the fed rows positive."""
        odds = fed_rate / (1 - fed_rate) * math.exp(-self._offset)
        return math.log(odds / max(1 - odds, 0.5) if self._eager else odds)

    def run(self, rows: np.ndarray, starts: np.ndarray, numbers: np.ndarray, labels: np.ndarray) -> Tensor:
        """Step through consecutive batches."""
        fields = (len(starts) - 1) // len(labels)
        logits = torch.empty(len(labels), device=self.model.device)
        with self.model.on_device():
            for first in range(0, len(labels), self.batch_size):
                batch = slice(first, first + self.batch_size)
                bags = starts[batch.start * fields : batch.stop * fields + 1]
                logits[batch] = self._step_arrays(rows, bags, numbers[batch], labels[batch])
        return logits

    def _step_arrays(self, rows: np.ndarray, starts: np.ndarray, numbers: np.ndarray, labels: np.ndarray) -> Tensor:
        return self(Batch(*map(torch.from_numpy, (rows, starts, numbers, labels))))


def _gradients(logits: Tensor, inputs: list[Tensor], errors: Tensor) -> tuple[Tensor, ...]:
    # Passing `errors` as grad_outputs would make torch import sympy, which takes a second.
    return torch.autograd.grad(torch.dot(logits, errors), inputs, materialize_grads=True)


def _wants_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return config.batch_size >= _SMALLEST_BFLOAT16_BATCH and torch.cpu._is_avx512_bf16_supported()

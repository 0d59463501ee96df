"""A table of ids and a network: all that scoring needs."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from models import kernels
from models.config import SCORING_ROWS, Architecture, ModelError, Shape
from models.group import ALONE, Group
from models.keymap import ABSENT
from models.networks import network_class
from models.samples import Samples
from models.table import NO_KEYS, Column, Table
from models.weights import Weights

if TYPE_CHECKING:
    from models.route import Borrowed

_SCORING_ROWS = {"cpu": SCORING_ROWS, "cuda": 16_384}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # torchrun starts a worker for each GPU
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise ModelError(f"train.device is {name!r}; use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ModelError(f"train.device is {name!r}, but this machine has no such GPU; use auto or cpu")
    return torch.device(name)


@contextmanager
def explaining_gpu_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ModelError("the GPU is out of memory; lower ids.memory, train.batch_size or model.dim") from error


def build_network(architecture: Architecture, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            network = network_class(architecture.name)(architecture.shape, **architecture.options)
        except (TypeError, ValueError) as error:
            raise ModelError(f"model {architecture.name}: {error}") from error
    network.register_buffer("base_logit", torch.zeros(()))  # that of the click rate; the network learns the rest
    return network


def embedding_width(network: nn.Module, shape: Shape) -> int:
    return getattr(network, "width", shape.dim)


class Model:
    """`shared` columns travel in `Weights` beside the embeddings. `private` ones stay with this model.

    In a group, the table has the keys that this worker owns, and all workers must score together.
    """

    def __init__(
        self,
        architecture: Architecture,
        device: torch.device,
        seed: int = 0,
        shared: Mapping[str, Column] = {},
        private: Mapping[str, Column] = {},
        group: Group = ALONE,
    ) -> None:
        self.architecture, self.shape, self.group = architecture, architecture.shape, group
        self.device = device
        self.kernels = kernels.for_device(device)
        self.network = build_network(architecture, seed).to(device).eval()
        self.dense = self.network.state_dict()
        self.width = embedding_width(self.network, self.shape)
        self._takes_numbers = "numbers" in inspect.signature(self.network.forward).parameters
        self._scaled = torch.tensor(self.shape.scaled, dtype=torch.int64, device=device)
        self.fuses_fm = device.type == "cpu" and hasattr(self.network, "beyond_fm") and not self.shape.scaled
        self.scorers: Executor | None = None  # threads that share the batches of `logits`
        columns = {"embedding": Column(self.width + 1, device=device), **shared}
        self._shared, self._shared_columns = list(columns), shared
        self.table = Table({**columns, **private})

    def rows_for(self, keys: Callable[[], np.ndarray], *columns: str) -> "Table | Borrowed":
        """A table that has these columns for the keys, wherever their rows are."""
        if self.group.size == 1:
            return self.table
        from models.route import Borrowed
        from models.torch_group import TorchGroup

        assert isinstance(self.group, TorchGroup)
        return Borrowed(self.group, self.table, keys(), columns)

    def gather(self, table: Tensor, rows: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The network's inputs, for bags of table rows."""
        all_fields = self.shape.fields + self.shape.wide_fields
        batch = (len(starts) - 1) // all_fields
        embeddings = torch.empty(batch, self.shape.fields, self.width, device=self.device)
        weights = torch.empty(batch, all_fields, device=self.device)
        self.kernels.gather(table, rows, starts, embeddings, weights)
        return embeddings, weights

    def gather_fm(
        self, table: Tensor, rows: Tensor, starts: Tensor, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor, Any]:
        """With `fuses_fm`: the input of `beyond_fm`, weights without fields, and the FM term."""
        batch, is_shallow = (len(starts) - 1) // self.shape.fields, getattr(self.network, "is_shallow", False)
        inputs = (
            torch.empty(batch, 0 if is_shallow else self.shape.fields, self.width, dtype=dtype),
            torch.empty(batch, 0),
        )
        return *inputs, self.kernels.gather(table, rows, starts, *inputs)

    def forward_fm(self, embeddings: Tensor, fm: Any) -> Tensor:
        return self.network.beyond_fm(embeddings) + (torch.from_numpy(fm.values) + self.dense["base_logit"])  # type: ignore[operator]

    def scale(self, embeddings: Tensor, weights: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        if not self.shape.scaled:
            return embeddings, weights
        scales = torch.ones_like(weights).index_copy_(1, self._scaled, numbers)
        return embeddings * scales[:, : self.shape.fields, None], weights * scales

    def forward(self, embeddings: Tensor, weights: Tensor, numbers: Tensor) -> Tensor:
        inputs = self.scale(embeddings, weights, numbers)
        logits = self.network(*inputs, numbers) if self._takes_numbers else self.network(*inputs)
        if logits.shape != (len(weights),):
            raise ModelError(f"the network must return logits of shape [batch], not {list(logits.shape)}")
        return logits.float() + self.dense["base_logit"]

    def batches(self, samples: Samples) -> list[Samples]:
        size = _SCORING_ROWS[self.device.type]
        return [samples[start : start + size] for start in range(0, len(samples), size)]

    def _find(self, table: "Table | Borrowed", batch: Samples) -> tuple[Tensor, ...]:
        batch, numbers = batch.split_numbers(self.shape.scaled)
        arrays = table.find(batch.keys, np.empty(len(batch.keys), np.int32)), batch.bag_starts(), numbers
        return tuple(torch.from_numpy(array).to(self.device) for array in arrays)

    def look_up(self, batch: Samples) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs of `forward`."""
        rows, starts, numbers = self._find(self.table, batch)
        return *self.gather(self.table["embedding"], rows, starts), numbers

    @torch.inference_mode()
    def _score(self, table: "Table | Borrowed", batch: Samples) -> Tensor:
        rows, starts, numbers = self._find(table, batch)
        if not self.fuses_fm:
            return self.forward(*self.gather(table["embedding"], rows, starts), numbers)
        embeddings, _, fm = self.gather_fm(table["embedding"], rows, starts)
        return self.forward_fm(embeddings, fm)

    def logits(self, samples: Samples) -> np.ndarray:
        """A batch gets the same bits on any thread."""
        with self.on_device():
            table = self.rows_for(lambda: samples.split_numbers(self.shape.scaled)[0].keys, "embedding")
            if not len(samples):
                return np.empty(0, np.float32)
            batches, score = self.batches(samples), partial(self._score, table)
            scored = self.scorers.map(score, batches) if self.scorers and len(batches) > 3 else map(score, batches)
            return torch.cat(list(scored)).cpu().numpy()

    def on_device(self) -> AbstractContextManager[object]:
        """Triton and CUDA graphs run on the current GPU, wherever their tensors are."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def export(self, rows: np.ndarray | None = None, removed: np.ndarray = NO_KEYS) -> Weights:
        """A copy of the network and of some rows, or of all."""
        return {
            "keys": self.table.read("key", rows)[:, 0],
            "rows": {name: self.table.read(name, rows) for name in self._shared},
            "removed": removed,
            "dense": {name: value.to("cpu", copy=True).numpy() for name, value in self.dense.items()},
        }

    def export_changes(self) -> Weights:
        return self.export(*self.table.changes())

    def export_keys(self, keys: np.ndarray) -> Weights:
        """What makes another model agree with this one on `keys`."""
        rows = self.table.find(keys)
        return self.export(rows[rows != ABSENT], removed=keys[rows == ABSENT])

    def load(self, weights: Weights) -> np.ndarray:
        """Apply `weights`, and return the rows that were set."""
        self.table.remove(weights["removed"])
        rows = self.table.find(weights["keys"])
        new = np.flatnonzero(rows == ABSENT)
        if len(new):
            rows[new] = self.table.add(weights["keys"][new])
        for name in self._shared:
            self.table.write(name, rows, weights["rows"][name])
        self.table.flat("changed")[rows] = True
        for name, value in self.dense.items():
            value.copy_(torch.from_numpy(weights["dense"][name]))
        return rows

    def digest(self) -> str:
        """SHA-256 of the rows in key order, then of the network. In a group, worker 0 alone gets it."""
        if self.group.size > 1:
            whole = Model(self.architecture, torch.device("cpu"), shared=self._shared_columns)
            for part in self.group.collect(self.export()):
                whole.load(part)
            return "" if self.group.rank else whole.digest()
        digest = hashlib.sha256()
        order = np.argsort(self.table.flat("key"))
        for name in ("key", *sorted(self._shared)):
            for start in range(0, len(order), 65_536):
                digest.update(self.table.read(name, order[start : start + 65_536]).tobytes())
        for name in sorted(self.dense):
            digest.update(self.dense[name].cpu().numpy().tobytes())
        return digest.hexdigest()

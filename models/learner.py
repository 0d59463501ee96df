"""The model in training: it admits ids, steps through labelled samples and says what changed."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from models.admission import MINUTE_MS, Admission, Budget
from models.config import Architecture, TrainConfig
from models.graphed_step import GraphedStep
from models.group import ALONE, Group
from models.hashing import mix
from models.jit import kernel
from models.keymap import ABSENT
from models.model import Model, choose_device
from models.networks import NETWORKS
from models.samples import Samples
from models.step import Step
from models.table import NO_KEYS, Column
from models.vectors import prefetch
from models.weights import Weights

_FIRST_DEVIATION = 0.01
_BASE_RATE_POSITIVES = 30
_HOUR_MS, _HALF_LIFE_HOURS = 3_600_000, 30 * 24
_YOUNG_SQUARES = 0.3, 10.0  # for an embedding and for a first-order weight
# Keys looked up at a time: enough to spread the overhead, and on a CPU few enough to stay in its cache.
_CHUNK_KEYS = {"cpu": 1 << 18, "cuda": 1 << 21}
_THREAD_KEYS = 150_000


class _Chunk(NamedTuple):
    keys: np.ndarray
    rows: np.ndarray
    absent: int
    starts: np.ndarray
    numbers: np.ndarray


class Learner:
    def __init__(
        self,
        architecture: Architecture,
        config: TrainConfig,
        budget: Budget = Budget(),  # noqa: B008 (frozen)
        shared: Mapping[str, Column] = {},
        eager: bool = False,
        group: Group = ALONE,
    ) -> None:
        device = choose_device(config.device)
        self._private = {"squares": Column(3, device=device), "seen_minute": Column(1, torch.int32)}
        self.model = Model(architecture, device, config.seed, shared, self._private, group)
        self._seed = config.seed
        self._is_foreign = architecture.name not in NETWORKS  # a user's own may have dropout; switching takes time
        self._aged_hour = 0
        self._first_labels = [0, 0]  # rows, and positives among them
        self._ahead = ThreadPoolExecutor(1)
        # One core cannot look keys up as fast as a GPU trains on them.
        self._threads = ThreadPoolExecutor(16) if device.type == "cuda" else None
        self._admission = Admission(budget.max_ids(self.model.width), budget.expire_after_ms)
        self.step = (GraphedStep if device.type == "cuda" and group.size == 1 else Step)(self.model, config, eager)

    def fit(self, samples: Samples, labels: np.ndarray, now_ms: int) -> np.ndarray:
        """Train on the samples in order. Returns each one's logit from just before its own step."""
        rows, positives = self.model.group.numbers(len(labels), int(np.count_nonzero(labels))).sum(axis=0).tolist()
        if not rows:
            return np.empty(0, np.float32)
        self._age(now_ms)
        self._estimate_base_rate(rows, positives)
        with self._training(now_ms) if self._is_foreign else nullcontext():
            logits = self._steps(samples, labels, now_ms)
        return torch.cat(logits).cpu().numpy()

    def _steps(self, samples: Samples, labels: np.ndarray, now_ms: int) -> list[torch.Tensor]:
        batch_size = self.step.batch_size
        keys_per_batch = batch_size * max(len(samples.keys) // len(samples), 1)
        size = batch_size * max(_CHUNK_KEYS[self.model.device.type] // keys_per_batch, 1)

        def look_up(start: int) -> _Chunk:
            chunk, numbers = samples[start : start + size].split_numbers(self.model.shape.scaled)
            rows = np.empty(len(chunk.keys), np.int32)
            return _Chunk(chunk.keys, rows, self._mark(chunk.keys, rows, now_ms), chunk.bag_starts(), numbers)

        logits, chunk = [], look_up(0)
        for start in range(0, len(samples), size):
            if chunk.absent:
                self._admit(chunk.keys, chunk.rows, now_ms)
            # Steps add no keys, so another core can look the next ones up meanwhile.
            ahead = self._ahead.submit(look_up, start + size) if start + size < len(samples) else None
            targets = labels[start : start + size].astype(np.float32)
            logits.append(self.step.run(chunk.rows, chunk.starts, chunk.numbers, targets))
            chunk = ahead.result() if ahead else chunk
        return logits

    @contextmanager
    def _training(self, now_ms: int) -> Iterator[None]:
        """Random numbers follow the seed and event time, so a restart draws the same."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(mix(mix(self._seed, now_ms), self.model.group.rank))
            self.model.network.train()
            yield
            self.model.network.eval()

    def claim_rows(self, keys: np.ndarray, now_ms: int, admit: bool = True) -> np.ndarray:
        """The rows of keys that are about to change. A key that is not admitted yet gets ABSENT."""
        rows = np.empty(len(keys), np.int32)
        if self._mark(keys, rows, now_ms) and admit:
            self._admit(keys, rows, now_ms)
        return rows

    def _admit(self, keys: np.ndarray, rows: np.ndarray, now_ms: int) -> None:
        """Fill in those of the ABSENT `rows` whose keys get one now."""
        table, unknown = self.model.table, np.flatnonzero(rows == ABSENT)
        admitted = self._admission.admit(keys[unknown], len(table))
        table.write("embedding", table.add(admitted), _first_weights(admitted, self._seed, self.model.width))
        new_rows = np.empty(len(unknown), np.int32)
        self._mark(keys[unknown], new_rows, now_ms)
        rows[unknown] = new_rows

    def _mark(self, keys: np.ndarray, rows: np.ndarray, now_ms: int) -> int:
        """Fill `rows`, and mark them as seen and changed. Returns how many keys have none."""
        table, shared = self.model.table, self._threads is not None and len(keys) > _THREAD_KEYS

        def mark(part: slice) -> int:
            found = table.find(keys[part], rows[part])
            return _touch(found, table.flat("changed"), table.flat("seen_minute"), now_ms // MINUTE_MS, shared)

        if not shared:
            return mark(slice(None))
        assert self._threads
        return sum(self._threads.map(mark, (slice(i, i + _THREAD_KEYS) for i in range(0, len(keys), _THREAD_KEYS))))

    def evict(self, now_ms: int, keep: np.ndarray = NO_KEYS) -> np.ndarray:
        """Drop stale ids, and return their keys."""
        keys = self._admission.stale(self.model.table, now_ms)
        keys = keys[~np.isin(keys, keep)] if len(keys) else keys
        self.model.table.remove(keys)
        return keys

    def _estimate_base_rate(self, more_rows: int, more_positives: int) -> None:
        """Learned by gradients, a low click rate would swell the Adagrad sums of all frequent ids for good."""
        rows, positives = self._first_labels
        if positives < _BASE_RATE_POSITIVES:
            self._first_labels = rows, positives = [rows + more_rows, positives + more_positives]
            self.model.dense["base_logit"].fill_(self.step.true_logit((positives + 0.5) / (rows + 1)))

    def keep_base_rate(self) -> None:
        """The weights come from a trained model, and fit the base rate that came with them."""
        self._first_labels[1] = _BASE_RATE_POSITIVES

    def _age(self, now_ms: int) -> None:
        """Let Adagrad's sums fade with event time. Otherwise its steps would shrink for ever."""
        hour = now_ms // _HOUR_MS
        if hour > self._aged_hour:
            self._squares().mul_(0.5 ** ((hour - self._aged_hour) / _HALF_LIFE_HOURS))
            self._aged_hour = hour

    def rejuvenate(self) -> None:
        """After a shift, give every id the steps of one that is young."""
        for sums, young in zip(self._squares().T, _YOUNG_SQUARES, strict=True):
            sums.clamp_(max=young)

    def _squares(self) -> torch.Tensor:
        return self.model.table["squares"][: len(self.model.table), :2]

    def reset_to(self, weights: Weights, now_ms: int) -> None:
        """Take over `weights`, and forget what the optimizers knew about them."""
        rows = self.model.load(weights)
        self.model.table.write("squares", rows, np.zeros((len(rows), 3), np.float32))
        self.model.table.flat("seen_minute")[rows] = now_ms // MINUTE_MS
        self.step.adam.reset()

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.model.export(),
            "private": {name: self.model.table.read(name) for name in self._private},
            "first_labels": list(self._first_labels),
            "aged_hour": self._aged_hour,
            "adam": self.step.adam.state(),
            "admission": self._admission.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        rows = self.model.load(state["weights"])
        for name in self._private:
            self.model.table.write(name, rows, state["private"][name])
        if state["adam"]:
            self.step.adam.restore(state["adam"])
        self._aged_hour, self._first_labels = state["aged_hour"], list(state["first_labels"])
        self._admission.restore(state["admission"])


@kernel
def _first_weights(keys: np.ndarray, seed: int, dim: int) -> np.ndarray:
    """float32 [keys, dim + 1]: uniform embeddings that depend on the key and the seed alone, and weights of 0."""
    rows = np.zeros((len(keys), dim + 1), np.float32)
    scale = _FIRST_DEVIATION * np.sqrt(3.0) / 2.0**63
    for i in range(len(keys)):
        salt = mix(seed, keys[i])
        for k in range(dim):
            rows[i, k] = mix(salt, k) * scale
    return rows


@kernel
def _touch(rows: np.ndarray, changed: np.ndarray, seen_minute: np.ndarray, minute: int, shared: bool) -> int:
    absent = 0
    for i, row in enumerate(rows):
        ahead = rows[min(i + 96, len(rows) - 1)]
        prefetch(changed, ahead)
        prefetch(seen_minute, ahead)
        if row == ABSENT:
            absent += 1
        # Threads that only read can share a cache line. For one thread, the test costs more than it saves.
        elif not shared or not changed[row] or seen_minute[row] != minute:
            changed[row], seen_minute[row] = True, minute
    return absent

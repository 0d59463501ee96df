"""A group of workers that torchrun has started: Gloo for arrays, and NCCL for tensors on GPUs."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from models.config import ModelError
from models.group import Group
from models.packing import pack, unpack

T = TypeVar("T")

_PATIENCE = timedelta(minutes=30)  # with a worker that waits out an outage
_FIRST_ROUND_BYTES = 1 << 15
_NOTHING = np.empty(0, np.uint8)


class TorchGroup(Group):
    """A process joins one group. With `token`, it is that of the readers of the workers who have that token."""

    def __init__(self, token: str | None = None, device: torch.device | None = None) -> None:
        with _reaching_the_others():
            if token:
                self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
                store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=_PATIENCE)
            else:
                store, self.rank, self.size = next(dist.rendezvous("env://", timeout=_PATIENCE))
            self.token = token or self._agree_on_a_token(store)
            on_gpu = device is not None and device.type == "cuda"
            if on_gpu:
                torch.cuda.set_device(device)
            own = dist.PrefixStore(f"{self.token}/{'readers' if token else 'learners'}", store)
            backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
            dist.init_process_group(backend, store=own, rank=self.rank, world_size=self.size, timeout=_PATIENCE)

    def _agree_on_a_token(self, store: dist.Store) -> str:
        """torchrun keeps its store over a restart, with the addresses of the workers that are gone."""
        own = uuid.uuid4().hex
        if self.rank:
            store.set(f"hello/{self.rank}", own)
            token = store.get(f"answer/{own}").decode()
            store.add(f"{token}/joined", 1)
            return token
        while store.add(f"{own}/joined", 0) < self.size - 1:
            for rank in range(1, self.size):
                store.set(f"answer/{store.get(f'hello/{rank}').decode()}", own)
            time.sleep(0.02)
        return own

    def numbers(self, *values: float) -> np.ndarray:
        each = [1] * self.size
        return self.all_to_all(torch.from_numpy(np.array([values] * self.size)), each, each).numpy()

    def exchange(self, parts: Sequence[T]) -> list[T]:
        packed = [_NOTHING if rank == self.rank else pack(part) for rank, part in enumerate(parts)]
        received = self.exchange_bytes(packed)
        return [parts[rank] if rank == self.rank else unpack(piece) for rank, piece in enumerate(received)]

    def exchange_bytes(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """A round trip costs more than a few kilobytes do, so the first carries the lengths and all of a short part."""
        room, each = max(_FIRST_ROUND_BYTES // self.size // 8 * 8, 64), [1] * self.size
        heads = np.zeros((self.size, 16 + room), np.uint8)
        heads.view(np.int64)[:, 0], heads.view(np.int64)[:, 1] = list(map(len, parts)), max(map(len, parts))
        for head, part in zip(heads[:, 16:], parts, strict=True):
            head[: len(part)] = part[:room]
        heads = self.all_to_all(torch.from_numpy(heads), each, each).numpy()
        lengths, longest = heads.view(np.int64)[:, :2].T
        received = [head[:length] for head, length in zip(heads[:, 16:], lengths, strict=True)]
        if longest.max() <= room:
            return received
        rests, coming = [part[room:] for part in parts], (lengths - room).clip(0)
        rest = self.all_to_all(torch.from_numpy(np.concatenate(rests)), list(map(len, rests)), coming.tolist())
        return list(map(np.concatenate, zip(received, np.split(rest.numpy(), coming.cumsum()[:-1]), strict=True)))

    def all_to_all(self, rows: Tensor, sent: list[int], coming: list[int]) -> Tensor:
        """`sent[i]` consecutive rows go to worker i, and `coming[i]` come from it."""
        received = rows.new_empty(sum(coming), *rows.shape[1:])
        with _reaching_the_others():
            dist.all_to_all_single(received, rows, coming, sent)
        return received

    def sum(self, values: Tensor) -> Tensor:
        """Of everyone's flat values. Each worker gets the same bits."""
        if values.is_cuda:
            with _reaching_the_others():
                dist.all_reduce(values)
            return values
        # Gloo's own all-reduce takes three times as long as these two rounds, in which each worker adds up a part.
        parts = [len(part) for part in values.tensor_split(self.size)]
        own = [parts[self.rank]] * self.size
        total = self.all_to_all(values, parts, own).view(self.size, own[0]).sum(dim=0)
        return self.all_to_all(total.repeat(self.size), own, parts)


@contextmanager
def _reaching_the_others() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ModelError(f"lost touch with another worker: {str(error).splitlines()[0]}") from error

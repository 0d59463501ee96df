"""The training step beside its peers: S2 and S3 on a CPU, S4 and S5 on a GPU.

It needs torch, numpy, numba and triton alone. TorchRec is the CPU peer where it is installed.
"""

import argparse
import importlib.util
import json
import os
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.plain_network import PlainNetwork
from models.admission import Budget
from models.config import Architecture, Shape, TrainConfig
from models.hashing import mix_rows
from models.host import prepare_host
from models.learner import Learner
from models.networks import NETWORKS
from models.samples import Samples

FIELDS, DIM = 39, 16


class Workload:
    """Ids by Zipf 1.2, and labels that follow the first five fields."""

    def __init__(self, name: str, layers: tuple[int, ...], ids: int, batch_size: int, batches: int, device: str):
        rng = np.random.default_rng(0)
        self.architecture = Architecture(name, Shape(FIELDS, DIM, layers))
        self.batch_size, self.device, self.per_field = batch_size, device, ids // FIELDS
        self.ids = rng.zipf(1.2, (batch_size * batches, FIELDS)) % self.per_field
        logits = rng.normal(0, 0.6, self.per_field)[self.ids[:, :5]].sum(axis=1) - 1
        self.labels = (rng.random(len(logits)) < 1 / (1 + np.exp(-logits))).astype(np.float32)

    def rate(self, epoch: Callable[[], object], rounds: int = 5) -> float:
        """Rows a second: the median of several passes, after one to warm up."""
        seconds = []
        for _ in range(rounds + 1):
            began = time.perf_counter()
            epoch()
            if self.device == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - began)
        return len(self.labels) / float(np.median(seconds[1:]))

    def ours(self, looked_up: bool = False) -> float:
        config = TrainConfig(batch_size=self.batch_size, device=self.device)
        learner = Learner(self.architecture, config, Budget(memory_bytes=2**36))
        every_id = np.arange(self.per_field)[:, None].repeat(FIELDS, axis=1)
        learner.claim_rows(mix_rows(np.arange(FIELDS), every_id).reshape(-1), 0)
        samples = Samples.from_matrix(mix_rows(np.arange(FIELDS), self.ids))
        if not looked_up:
            return self.rate(lambda: learner.fit(samples, self.labels, 0))
        rows, starts = learner.claim_rows(samples.keys, 0), samples.bag_starts()
        numbers = np.empty((len(samples), 0), np.float32)
        return self.rate(lambda: learner.step.run(rows, starts, numbers, self.labels))

    def peer(self, look_up: Callable[[int], Tensor], optimizers: list, bfloat16: bool) -> float:
        """The same network in plain torch, on the peer's embeddings."""
        network = PlainNetwork(self.architecture).to(self.device)
        optimizers = [*optimizers, torch.optim.Adam(network.parameters(), fused=True)]
        labels = torch.from_numpy(self.labels).to(self.device).split(self.batch_size)

        def epoch() -> None:
            for number, targets in enumerate(labels):
                rows = look_up(number)
                with torch.autocast(self.device, torch.bfloat16, enabled=bfloat16):
                    logits = network(rows[..., :DIM], rows[..., DIM])
                binary_cross_entropy_with_logits(logits.float(), targets, reduction="sum").backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()

        return self.rate(epoch, rounds=3)

    def sparse_torch(self, bfloat16: bool) -> float:
        table = nn.Embedding(self.per_field * FIELDS, DIM + 1, sparse=True, device=self.device)
        nn.init.normal_(table.weight, std=0.01)
        rows = torch.from_numpy(self.ids + np.arange(FIELDS) * self.per_field).to(self.device).split(self.batch_size)
        adagrad = torch.optim.Adagrad(table.parameters(), lr=0.02, initial_accumulator_value=0.1)
        return self.peer(lambda number: table(rows[number]), [adagrad], bfloat16)

    def torchrec(self, bfloat16: bool) -> float:
        from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
        from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
        from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

        names = [f"f{field}" for field in range(FIELDS)]
        width = DIM + 4  # its rows come in multiples of four
        tables = [
            EmbeddingBagConfig(
                self.per_field, width, name, feature_names=[name], weight_init_max=0.02, weight_init_min=-0.02
            )
            for name in names
        ]
        bags = FusedEmbeddingBagCollection(tables, RowWiseAdagrad, {"lr": 0.02}, device=torch.device("cpu"))
        lengths = torch.ones(FIELDS * self.batch_size, dtype=torch.int64)
        batches = [
            KeyedJaggedTensor.from_lengths_sync(names, ids.T.flatten(), lengths)
            for ids in torch.from_numpy(self.ids).split(self.batch_size)
        ]
        return self.peer(lambda number: bags(batches[number]).values().view(-1, FIELDS, width), [], bfloat16)


def compare(ours: float, peer: float, **more: object) -> dict:
    return {"ours": round(ours), "peer": round(peer), "ratio": round(ours / peer, 2), **more}


def on_cpu() -> dict:
    """Each side at its best number of threads, and the peer at its best precision."""
    has_torchrec = importlib.util.find_spec("torchrec") is not None
    results = {}
    for row, name in (("S2", "deepfm"), ("S3", "fm")):
        work, ours, peers = Workload(name, (256, 128), 1_000_000, 1024, 100, "cpu"), [], []
        for threads in {1, len(os.sched_getaffinity(0))}:
            prepare_host(TrainConfig(threads=threads))  # the peer gains from it too
            ours.append(work.ours())
            peers += map(work.torchrec if has_torchrec else work.sparse_torch, (False, True))
        results[row] = compare(max(ours), max(peers), against="TorchRec" if has_torchrec else "sparse torch")
    return results


def on_gpu() -> dict:
    work = Workload("deepfm", (400, 400, 400), 10_000_000, 4096, 200, "cuda")
    peer = max(map(work.sparse_torch, (False, True)))
    about = {"against": "sparse torch", "gpu": torch.cuda.get_device_name()}
    return {
        "S4": compare(work.ours(looked_up=True), peer, **about),
        "S5": compare(work.ours(), peer, **about),
    }


def every_model(device: str) -> dict:
    batch_size, batches = (4096, 50) if device == "cuda" else (1024, 10)
    return {name: round(Workload(name, (256, 128), 1_000_000, batch_size, batches, device).ours()) for name in NETWORKS}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--every-model", action="store_true", help="rows a second for each network instead")
    arguments = parser.parse_args()
    prepare_host(TrainConfig())
    measure = on_gpu if arguments.device == "cuda" else on_cpu
    print(json.dumps(every_model(arguments.device) if arguments.every_model else measure(), indent=2))

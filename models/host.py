"""Settings of the whole process that training on a CPU depends on."""

from concurrent.futures import ThreadPoolExecutor

import torch

from models.config import TrainConfig
from models.process import keep_freed_memory, usable_cores


def scoring_threads(config: TrainConfig) -> ThreadPoolExecutor | None:
    """For the cores that torch's own threads leave idle."""
    count = min(usable_cores() // torch.get_num_threads(), 4)
    return ThreadPoolExecutor(count, initializer=prepare_host, initargs=(config,)) if count > 1 else None


def prepare_host(config: TrainConfig) -> None:
    """The thread count can change a sum's last bits, so the daemon and the replay must use the same."""
    # One core is the reader's, and small matrix products gain nothing from more than a few.
    torch.set_num_threads(config.threads or max(1, min(usable_cores() - 1, config.batch_size // 128, 8)))
    # Adam's averages for idle units decay into denormal numbers, which slow a CPU tenfold.
    torch.set_flush_denormal(True)
    keep_freed_memory()

"""Settings of the whole process that training on a CPU depends on."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import torch

from models.config import TrainConfig
from models.cores import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step's arrays go back to the system, and come again a page fault at a time.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)

"""What a process does once, before it builds a model."""

import os

import torch

from models.networks import plug_in
from streamer.config import Config


def prepare_torch(config: Config) -> None:
    """The thread count can change a sum's last bits, so the daemon and the replay must use the same."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # One core is the reader's, and small matrix products gain nothing from more than a few.
    torch.set_num_threads(config.train.threads or max(1, min(cores - 1, config.train.batch_size // 128, 8)))
    # Adam's averages for idle units decay into denormal numbers, which slow a CPU tenfold.
    torch.set_flush_denormal(True)


def prepare_network(config: Config) -> None:
    if ":" in config.model.name:
        plug_in(config.model.name, config.folder)

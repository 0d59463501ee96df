"""This process's cores and memory. Importing this does not import torch."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    """The workers that torchrun starts on one host share its cores."""
    return max(_host_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def _host_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container sees all of its host's cores, whatever its quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def keep_freed_memory() -> None:
    """Otherwise each batch's arrays go back to the system, and come again a page fault at a time."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)

"""Running and watching the command line."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    resident_mb: list[int]  # of all its processes, five times a second
    summary: dict


def freshrank(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "ops", *map(str, arguments)]


def watch(command: list[str], out: Path | None = None) -> Run:
    """Time a command from its start to its exit. `out` is where it writes summary.json."""
    began, resident = time.perf_counter(), []
    process = psutil.Popen(command + (["--quiet", "--out", str(out)] if out else []), stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            if process.wait(0.2):
                sys.exit(f"this failed: {' '.join(command)}")
            break
        with suppress(psutil.NoSuchProcess):
            resident.append(sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]) >> 20)
    seconds = time.perf_counter() - began
    return Run(seconds, resident, json.loads((out / "summary.json").read_text()) if out else {})

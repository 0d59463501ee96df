"""Two single-threaded workers against one, replaying S1's events from files, and the bytes that they exchange."""

import json
import tempfile
from pathlib import Path

import psutil

from benchmarks.commands import freshrank, watch
from benchmarks.speed import IMPRESSIONS, median_of_three
from benchmarks.step import compare
from benchmarks.workload import write_workload
from tests.support.project import torchrun


def measure(folder: Path) -> dict:
    path = write_workload(folder, "unused")
    files = [word for name in ("impressions", "clicks") for word in (f"--{name}", folder / f"{name}.parquet")]
    command, sent = freshrank("replay", path, *files, "--set", "train.threads=1"), []

    def rate(command: list[str]) -> float:
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        run = watch(command, folder / "out")
        sent.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before)
        assert run.summary["counts"]["trained"] == IMPRESSIONS
        return IMPRESSIONS / run.seconds

    pinned = ["taskset", "--cpu-list", str(psutil.Process().cpu_affinity()[0]), *command]
    one, on_one_core, two = (median_of_three(lambda c=c: rate(c)) for c in (command, pinned, torchrun(2, command)))
    return {
        "same cores": compare(two, one, against="one worker"),
        "a core each": compare(two, on_one_core, against="one worker that has one core"),
        "bytes a row": round(min(sent[-3:]) / IMPRESSIONS),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch)), indent=2))

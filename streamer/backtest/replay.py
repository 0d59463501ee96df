"""Takes a plan's runs through the logs."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from models.group import ALONE, Group
from streamer.backtest.plan import Plan, Run
from streamer.backtest.progress import Progress
from streamer.backtest.reading import read_files
from streamer.backtest.score_sheet import ScoreSheet
from streamer.backtest.verdict import verdict
from streamer.errors import UserError
from streamer.files.logs import Logs
from streamer.intake.background import BackgroundReader
from streamer.intake.seen import handed_over
from streamer.logs import logging_about
from streamer.state.ownership import own
from streamer.state.snapshots import complete_snapshots, last_number, save_snapshot, snapshot_of
from streamer.state.store import Store
from streamer.state.versions import Versions

if TYPE_CHECKING:
    from streamer.loop import Loop


class Results(NamedTuple):
    summary: dict[str, Any]  # of the main run
    findings: dict[str, Any]


def replay(plan: Plan, logs: Logs, scratch: Path, group: Group = ALONE) -> Results:
    """Leaves predictions.parquet and rejects.jsonl in `scratch`. In a group, worker 0 gets the whole."""
    if plan.save_state:
        _require_empty(plan)
    others = [*(run.name for run in plan.runs if run is not plan.main), *plan.rivals]
    sheets = {name: ScoreSheet(scratch / f"scores-{number}") for number, name in enumerate(others)}
    progress = Progress(len(plan.runs))
    *_, results = (_one_pass(plan, runs, logs, sheets, scratch, progress, group) for runs in plan.passes())
    assert results
    rejects = scratch / "rejects.jsonl"
    for more in group.collect(np.fromfile(rejects, np.uint8, -1 if group.rank else 0)):
        with rejects.open("ab") as file:
            file.write(more.data)
    return Results(results.summary, {"verdict": verdict(results.findings), **results.findings})


def _one_pass(
    plan: Plan,
    runs: Sequence[Run],
    logs: Logs,
    sheets: Mapping[str, ScoreSheet],
    scratch: Path,
    progress: Progress,
    group: Group,
) -> Results | None:
    token = group.token and f"{group.token}/{runs[0].name}"  # each pass has readers of its own
    with BackgroundReader(
        partial(read_files, plan.reader_config(runs), logs, scratch, plan.span, token=token)
    ) as reader:
        # torch loads while the reader opens the files.
        from streamer.backtest.judge import Judge
        from streamer.loop import Loop

        others = (run for run in runs if run is not plan.main)
        loops = {run.name: Loop(run.config, on_scored=sheets[run.name].write, group=group) for run in others}
        judge = Judge(plan, sheets, scratch, group) if runs[-1] is plan.main else None
        for number, leg in enumerate(reader):
            for name, loop in loops.items():
                with logging_about(name):
                    loop.advance(leg.stretch)
            if judge:
                if not number:
                    judge.begin(leg.overview)
                with logging_about(plan.main.name):
                    judge.advance(leg)
                if plan.save_state and leg.stretch.checkpoint:
                    _save_state(plan, judge.loop, leg.stretch.checkpoint)
            progress.add(len(leg.stretch.impressions) * len(runs) * group.size, leg.overview.impressions)
    return Results(judge.loop.final_summary(), judge.finish()) if judge else None


def _require_empty(plan: Plan) -> Store:
    store = Store(plan.save_state or "", plan.main.config.state_options)
    if complete_snapshots(store):
        raise UserError(f"--save-state: {store.url} holds a state already; name another place")
    return store


def _save_state(plan: Plan, loop: "Loop", intake: dict[str, Any]) -> None:
    from streamer.state.publisher import store_version  # it imports the Kafka client

    config, group, store = plan.main.config, loop.group, _require_empty(plan)
    with nullcontext() if group.rank else own(store):
        number = group.first(last_number(store) + 1)
        state = snapshot_of(config, handed_over(intake), loop.state(), group)
        save_snapshot(store, state, config.snapshot.keep, number, group)
        store_version(loop, Versions(store))

"""Takes a plan's runs through the logs."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from streamer.background import BackgroundReader
from streamer.backtest.plan import Plan, Run
from streamer.backtest.progress import Progress
from streamer.backtest.reading import read_files
from streamer.backtest.score_sheet import ScoreSheet
from streamer.backtest.verdict import verdict
from streamer.errors import UserError
from streamer.fitting import fixed_settings
from streamer.log_tables import Logs
from streamer.ownership import own
from streamer.seen import handed_over
from streamer.snapshots import has_snapshot, save_snapshot
from streamer.store import Store

if TYPE_CHECKING:
    from streamer.loop import Loop


class Results(NamedTuple):
    summary: dict[str, Any]  # of the main run
    findings: dict[str, Any]


def replay(plan: Plan, logs: Logs, scratch: Path) -> Results:
    """Leaves predictions.parquet and rejects.jsonl in `scratch`."""
    if plan.save_state:
        _require_empty(Store(plan.save_state, plan.main.config.state_options))
    others = [*(run.name for run in plan.runs if run is not plan.main), *plan.rivals]
    sheets = {name: ScoreSheet(scratch / f"scores-{number}") for number, name in enumerate(others)}
    progress = Progress(len(plan.runs))
    *_, results = (_one_pass(plan, runs, logs, sheets, scratch, progress) for runs in plan.passes())
    assert results
    return Results(results.summary, {"verdict": verdict(results.findings), **results.findings})


def _one_pass(
    plan: Plan, runs: Sequence[Run], logs: Logs, sheets: Mapping[str, ScoreSheet], scratch: Path, progress: Progress
) -> Results | None:
    with BackgroundReader(partial(read_files, plan.reader_config(runs), logs, scratch, plan.span)) as reader:
        # torch loads while the reader opens the files.
        from streamer.backtest.judge import Judge
        from streamer.loop import Loop

        loops = [Loop(run.config, on_scored=sheets[run.name].write) for run in runs if run is not plan.main]
        judge = Judge(plan, sheets, scratch) if runs[-1] is plan.main else None
        for number, leg in enumerate(reader):
            for loop in loops:
                loop.advance(leg.stretch)
            if judge:
                if not number:
                    judge.begin(leg.overview)
                judge.advance(leg)
                if plan.save_state and leg.stretch.checkpoint:
                    _save_state(
                        plan, Store(plan.save_state, plan.main.config.state_options), judge.loop, leg.stretch.checkpoint
                    )
            progress.add(len(leg.stretch.impressions) * len(runs), leg.overview.impressions)
    return Results(judge.loop.final_summary(), judge.finish()) if judge else None


def _require_empty(store: Store) -> None:
    if has_snapshot(store):
        raise UserError(f"--save-state: {store.url} holds a state already; name another place")


def _save_state(plan: Plan, store: Store, loop: "Loop", intake: dict[str, Any]) -> None:
    config = plan.main.config
    state = {
        "settings": fixed_settings(config),
        "intake": handed_over(intake),
        "loop": loop.state(),
        "last_reset": None,
    }
    with own(store):
        _require_empty(store)
        save_snapshot(store, state, config.snapshot.keep)

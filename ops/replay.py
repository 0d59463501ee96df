"""`freshrank replay`: from its arguments to the files in --out."""

import json
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamer.backtest.plan import BASELINES, Plan, grid
from streamer.backtest.replay import replay
from streamer.backtest.span import Span
from streamer.backtest.verdict import join_trouble, with_interval
from streamer.config.file import load_config
from streamer.errors import UserError
from streamer.files.logs import open_logs
from streamer.logs import log
from streamer.summary import describe, make_folder, write_summary
from streamer.team import is_follower, is_shared, join_learners
from streamer.units import now_ms, parse_duration_ms, parse_time_ms


def run_replay(arguments: Namespace) -> None:
    plan = _plan(arguments)
    config, out = plan.main.config, arguments.out
    if not arguments.impressions and (arguments.clicks or config.impressions.label or not config.kafka):
        raise UserError("name the files with --impressions, or give the config a kafka section to replay its topics")
    if is_shared() and (plan.rivals or not arguments.impressions):
        raise UserError("under torchrun a replay reads files, and takes no --compare")
    logs = arguments.impressions and open_logs(config, arguments.impressions, arguments.clicks)
    make_folder(out)
    with tempfile.TemporaryDirectory(dir=out, prefix=".replay-") as folder:
        scratch = Path(folder)
        if not logs:
            from streamer.backtest.topics import copy_topics

            logs, span = copy_topics(config, plan.span, scratch)
            plan = replace(plan, span=span)
        summary, findings = replay(plan, logs, scratch, join_learners(config))
        if is_follower():
            return
        _write(summary, findings, scratch)
        # An earlier run's results are replaced only by a whole new set.
        for name in ("predictions.parquet", "rejects.jsonl", "report.json", "report.html", "summary.json"):
            (scratch / name).replace(out / name)
    if trouble := join_trouble(findings):
        log.warning("%s", trouble)
    print(describe(summary), *_table(findings), findings["verdict"], f"See {out / 'report.html'}", sep="\n")


def _plan(arguments: Namespace) -> Plan:
    overrides = [*arguments.set, *([f"impressions.label={json.dumps(arguments.label)}"] if arguments.label else [])]
    runs = grid(lambda point: load_config(arguments.config, [*overrides, *point]), arguments.vary)
    rivals = [name.strip() for names in arguments.compare for name in names.split(",")]
    if rivals and not arguments.no_baselines:
        rivals += BASELINES
    span = Span(**{f"{n}_ms": _parsed(parse_time_ms, n, t) for n in ("from", "to") if (t := getattr(arguments, n))})
    if not arguments.impressions:
        # Later impressions may yet be clicked, and would pass for negatives.
        longest = max(run.config.join.window_ms + run.config.join.lateness_ms for run in runs)
        span = span._replace(to_ms=min(span.to_ms, now_ms() - longest))
    warm_up_ms = _parsed(parse_duration_ms, "warm-up", arguments.warm_up) if arguments.warm_up else None
    return Plan(runs, list(dict.fromkeys(rivals)), span, warm_up_ms, arguments.save_state)


def _parsed(parse: Any, flag: str, text: str) -> int:
    try:
        return parse(text)
    except ValueError as error:
        hint = "; write a time as 2024-05-01 or 2024-05-01T12:00:00Z" if parse is parse_time_ms else ""
        raise UserError(f"--{flag}: {error}{hint}") from None


def _write(summary: dict[str, Any], findings: dict[str, Any], folder: Path) -> None:
    from ops.report.page import render

    write_summary(summary, folder)
    (folder / "report.json").write_text(json.dumps(findings) + "\n")
    (folder / "report.html").write_text(render(summary, findings), encoding="utf-8")


def _table(findings: dict[str, Any]) -> list[str]:
    runs = findings["runs"]
    if len(runs) == 1 or runs[findings["main"]]["auc"] is None:
        return []
    width = max(map(len, ["after the warm-up", *runs]))
    lines = [f"{'after the warm-up':{width}}  {'AUC':6}  {'NE':6}  AUC less the main run's (95% interval)"]
    for name, run in runs.items():
        lead = with_interval(run["against_main"]["auc"]) if "against_main" in run else "main"
        lines.append(f"{name:{width}}  {run['auc']:.4f}  {run['ne']:.4f}  {lead}")
    return ["", *lines, ""]

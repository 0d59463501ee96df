"""The subcommands that work on log files."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ops.cli_common import config_of


def add_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    init = add("init", _init, "look at sample files or topics, and write a config for them", config=False)
    _add_logs(init, required=True)
    init.add_argument("--label", metavar="COLUMN", help="the impressions' column that says which were clicked")
    init.add_argument("--kafka", metavar="ADDRESS", help="--impressions and --clicks are topics on this broker")
    init.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting not to guess")
    init.add_argument("--out", type=Path, default=Path("freshrank.yaml"), metavar="FILE", help="default: %(default)s")

    replay = add("replay", _replay, "backtest: run the same loop over log files or, without any, over the topics")
    _add_logs(replay, required=False)
    replay.add_argument("--label", metavar="COLUMN", help="the impressions' column that says which were clicked")
    replay.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    replay.add_argument("--from", metavar="TIME", help="leave out earlier impressions, as in 2024-05-01T12:00Z")
    replay.add_argument("--to", metavar="TIME", help="leave out impressions from this time on")
    replay.add_argument(
        "--compare", action="append", default=[], metavar="frozen,daily", help="add stale models, and two baselines"
    )
    replay.add_argument("--no-baselines", action="store_true", help="leave those out; the logistic one is slow")
    replay.add_argument("--vary", action="append", default=[], metavar="KEY=A,B", help="run every combination")
    replay.add_argument("--warm-up", metavar="DURATION", help="default: the first fifth of the impressions")
    replay.add_argument("--save-state", metavar="DIR", help="keep a state here that the daemon can start from")

    _add_logs(add("feed", _feed, "send log files to the event topics, in time order"), required=True)

    export = add("export", _export, "write a version's embeddings to Parquet")
    inputs = export.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--ids", metavar="F", help="a file with a column of ids: one embedding for each")
    inputs.add_argument("--samples", metavar="F", help="a file of impressions: one fields x dim matrix for each")
    export.add_argument("--field", help="the feature that the ids are of (default: the item)")
    export.add_argument("--version", type=int, metavar="N", help="default: the one that is being served")
    export.add_argument("--out", type=Path, required=True, metavar="FILE")


def _add_logs(command: argparse.ArgumentParser, required: bool) -> None:
    command.add_argument("--impressions", required=required, metavar="F", help="Parquet, CSV or JSON Lines")
    command.add_argument("--clicks", metavar="F", help="unless they are in the same file")


def _init(arguments: argparse.Namespace) -> None:
    from ops.init.command import init

    print(init(arguments))


def _replay(arguments: argparse.Namespace) -> None:
    from ops.replay import run_replay

    print(run_replay(arguments))


def _feed(arguments: argparse.Namespace) -> None:
    from streamer.feed import feed

    sent = feed(config_of(arguments), arguments.impressions, arguments.clicks)
    print(f"sent {sent['impressions']:,} impressions and {sent['clicks']:,} clicks")


def _export(arguments: argparse.Namespace) -> None:
    from streamer.export import export_ids, export_samples

    config = config_of(arguments)
    if arguments.ids:
        rows = export_ids(config, arguments.version, arguments.ids, arguments.field or config.item, arguments.out)
    else:
        rows = export_samples(config, arguments.version, arguments.samples, arguments.out)
    print(f"wrote {rows:,} rows to {arguments.out}")

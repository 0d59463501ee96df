"""The subcommands that work on log files."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ops.cli_common import config_of


def add_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    replay = add("replay", _replay, "backtest: run the same loop over log files")
    replay.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")

    feed = add("feed", _feed, "send log files to the event topics, in time order")
    for command in (replay, feed):
        for stream in ("impressions", "clicks"):
            command.add_argument(f"--{stream}", required=True, metavar="F", help="Parquet, CSV or JSON Lines")

    export = add("export", _export, "write a version's embeddings to Parquet")
    inputs = export.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--ids", metavar="F", help="a file with a column of ids: one embedding for each")
    inputs.add_argument("--samples", metavar="F", help="a file of impressions: one fields x dim matrix for each")
    export.add_argument("--field", help="the feature that the ids are of (default: the item)")
    export.add_argument("--version", type=int, metavar="N", help="default: the one that is being served")
    export.add_argument("--out", type=Path, required=True, metavar="FILE")


def _replay(arguments: argparse.Namespace) -> None:
    from streamer.replay import replay
    from streamer.summary import describe

    print(describe(replay(config_of(arguments), arguments.impressions, arguments.clicks, arguments.out)))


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

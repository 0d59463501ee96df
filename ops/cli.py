"""The `freshrank` command. Each subcommand imports what it needs, so --help is quick."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ops import __version__
from streamer.alarms import log_to_stderr
from streamer.errors import EXPECTED, UserError

if TYPE_CHECKING:
    from streamer.config import Config


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    log_to_stderr(logging.WARNING if arguments.quiet else logging.INFO)
    try:
        arguments.command(arguments)
    except (*EXPECTED, OSError) as error:
        sys.exit(f"freshrank: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="freshrank", description="Kafka events in, fresh ranking models out.")
    parser.add_argument("--version", action="version", version=f"freshrank {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Any, summary: str, config: bool = True, logs: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(command=command)
        if config:
            sub.add_argument("config", type=Path, metavar="CONFIG", help="the YAML config")
            sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
        for stream in ("impressions", "clicks") if logs else ():
            sub.add_argument(f"--{stream}", required=True, metavar="F", help="Parquet, CSV or JSON Lines")
        sub.add_argument("-q", "--quiet", action="store_true", help="log only warnings and alarms")
        return sub

    run = add("run", _run, "train on the event topics and publish versions")
    ends = run.add_mutually_exclusive_group()
    ends.add_argument("--once", action="store_true", help="stop at the topics' present end, keeping open windows")
    ends.add_argument("--drain", action="store_true", help="for finished logs: read them, then close every window")
    run.add_argument("--out", type=Path, metavar="DIR", help="write summary.json here on exit")
    run.add_argument("--skip-lost", action="store_true", help="go on although unread events have been deleted")

    replay = add("replay", _replay, "backtest: run the same loop over log files", logs=True)
    replay.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")

    add("feed", _feed, "send log files to the event topics, in time order", logs=True)
    add("versions", _versions, "list the published versions, and the candidates that were held")

    rollback = add("rollback", _rollback, "pin every server to an earlier version")
    rollback.add_argument("number", type=int, nargs="?", metavar="N", help="the version")
    rollback.add_argument("--release", action="store_true", help="lift the pin")
    rollback.add_argument("--reset-learner", action="store_true", help="also restart training from version N")

    export = add("export", _export, "write a version's embeddings to Parquet")
    inputs = export.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--ids", metavar="F", help="a file with a column of ids: one embedding for each")
    inputs.add_argument("--samples", metavar="F", help="a file of impressions: one fields x dim matrix for each")
    export.add_argument("--field", help="the feature that the ids are of (default: the item)")
    export.add_argument("--version", type=int, metavar="N", help="default: the one that is being served")
    export.add_argument("--out", type=Path, required=True, metavar="FILE")

    demo = add("demo", _demo, "watch a fresh model beat a frozen one in a simulated shop", config=False)
    demo.add_argument("--kafka", metavar="ADDRESS", help="use this broker, not the embedded one")
    demo.add_argument("--seconds", type=float, default=30, help="how long the shop stays open (default: 30)")
    return parser


def _config(arguments: argparse.Namespace) -> "Config":
    from streamer.config_file import load_config

    return load_config(arguments.config, arguments.set)


def _run(arguments: argparse.Namespace) -> None:
    from streamer.daemon import run
    from streamer.intake import Mode
    from streamer.summary import describe, make_folder, write_summary

    config = _config(arguments)
    if arguments.out:
        make_folder(arguments.out)
    mode = Mode.DRAIN if arguments.drain else Mode.ONCE if arguments.once else Mode.FOLLOW
    summary = run(config, mode, arguments.skip_lost)
    if arguments.out:
        write_summary(summary, arguments.out)
    print(describe(summary))


def _replay(arguments: argparse.Namespace) -> None:
    from streamer.replay import replay
    from streamer.summary import describe

    print(describe(replay(_config(arguments), arguments.impressions, arguments.clicks, arguments.out)))


def _feed(arguments: argparse.Namespace) -> None:
    from streamer.feed import feed

    sent = feed(_config(arguments), arguments.impressions, arguments.clicks)
    print(f"sent {sent['impressions']:,} impressions and {sent['clicks']:,} clicks")


def _versions(arguments: argparse.Namespace) -> None:
    from ops.versions import list_versions

    print(list_versions(_config(arguments)))


def _rollback(arguments: argparse.Namespace) -> None:
    from ops.versions import rollback

    if arguments.number is None and (arguments.reset_learner or not arguments.release):
        raise UserError("rollback needs a version number, or --release alone")
    print(rollback(_config(arguments), arguments.number, arguments.release, arguments.reset_learner))


def _export(arguments: argparse.Namespace) -> None:
    from streamer.export import export_ids, export_samples

    config = _config(arguments)
    if arguments.ids:
        rows = export_ids(config, arguments.version, arguments.ids, arguments.field or config.item, arguments.out)
    else:
        rows = export_samples(config, arguments.version, arguments.samples, arguments.out)
    print(f"wrote {rows:,} rows to {arguments.out}")


def _demo(arguments: argparse.Namespace) -> None:
    from ops.demo import demo

    demo(arguments.kafka, arguments.seconds)

"""The `freshrank` command. Each subcommand imports what it needs, so --help is quick."""

import argparse
import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ops import __version__, cli_files
from ops.cli_common import add_command, config_of
from streamer.alarms import log_to_stderr
from streamer.errors import EXPECTED, UserError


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
    add = partial(add_command, commands)

    run = add("run", _run, "train on the event topics and publish versions")
    ends = run.add_mutually_exclusive_group()
    ends.add_argument("--once", action="store_true", help="stop at the topics' present end, keeping open windows")
    ends.add_argument("--drain", action="store_true", help="for finished logs: read them, then close every window")
    run.add_argument("--out", type=Path, metavar="DIR", help="write summary.json here on exit")
    run.add_argument("--skip-lost", action="store_true", help="go on although unread events have been deleted")

    add("versions", _versions, "list the published versions, and the candidates that were held")

    rollback = add("rollback", _rollback, "pin every server to an earlier version")
    rollback.add_argument("number", type=int, nargs="?", metavar="N", help="the version")
    rollback.add_argument("--release", action="store_true", help="lift the pin")
    rollback.add_argument("--reset-learner", action="store_true", help="also restart training from version N")

    cli_files.add_commands(add)

    demo = add("demo", _demo, "watch a fresh model beat a frozen one in a simulated shop", config=False)
    demo.add_argument("--kafka", metavar="ADDRESS", help="use this broker, not the embedded one")
    demo.add_argument("--seconds", type=float, default=30, help="how long the shop stays open (default: 30)")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    from streamer.daemon import run
    from streamer.intake import Mode
    from streamer.summary import describe, make_folder, write_summary

    config = config_of(arguments)
    if arguments.out:
        make_folder(arguments.out)
    mode = Mode.DRAIN if arguments.drain else Mode.ONCE if arguments.once else Mode.FOLLOW
    summary = run(config, mode, arguments.skip_lost)
    if arguments.out:
        write_summary(summary, arguments.out)
    print(describe(summary))


def _versions(arguments: argparse.Namespace) -> None:
    from ops.versions import list_versions

    print(list_versions(config_of(arguments)))


def _rollback(arguments: argparse.Namespace) -> None:
    from ops.versions import rollback

    if arguments.number is None and (arguments.reset_learner or not arguments.release):
        raise UserError("rollback needs a version number, or --release alone")
    print(rollback(config_of(arguments), arguments.number, arguments.release, arguments.reset_learner))


def _demo(arguments: argparse.Namespace) -> None:
    from ops.demo import demo

    demo(arguments.kafka, arguments.seconds)

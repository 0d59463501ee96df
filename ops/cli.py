"""The `freshrank` command. Each subcommand imports what it needs, so --help is quick."""

import argparse
import json
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from ops import __version__, cli_files
from ops.cli_common import add_command, config_of
from streamer.errors import EXPECTED, UserError
from streamer.logs import FORMAT_VARIABLE, log, log_to_stderr, logs_are_json, one_line
from streamer.secret import hide
from streamer.team import is_follower, local_rank


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    if arguments.log_format:
        os.environ[FORMAT_VARIABLE] = arguments.log_format
    log_to_stderr(logging.WARNING if arguments.quiet or is_follower() else logging.INFO)
    try:
        arguments.command(arguments)
    except (*EXPECTED, OSError) as error:
        _fail(f"freshrank: {one_line(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        _fail(hide(traceback.format_exc()))


def _fail(message: str) -> NoReturn:
    if logs_are_json():
        log.error("%s", message)
    sys.exit(1 if logs_are_json() else message)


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

    serve = add("serve", _serve, "rank over HTTP with the newest version")
    serve.add_argument("--port", type=int, metavar="N", help="default: serve.port, or 8080")
    serve.add_argument("--host", metavar="ADDRESS", help="default: serve.host, or loopback; any other needs a token")

    add("check", _check, "try the broker, the topics, Feast, the store and some real events")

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
    from streamer.intake.intake import Mode
    from streamer.summary import describe, make_folder, write_summary

    config = config_of(arguments)
    if arguments.out:
        make_folder(arguments.out)
    mode = Mode.DRAIN if arguments.drain else Mode.ONCE if arguments.once else Mode.FOLLOW
    with ExitStack() as stack:
        watch = None
        if mode is Mode.FOLLOW or "port" in config.monitor.model_fields_set:
            from ops.monitor import monitor

            watch = stack.enter_context(monitor(config.monitor, local_rank()))
        summary = run(config, mode, arguments.skip_lost, watch)
    if is_follower():
        return
    if arguments.out:
        write_summary(summary, arguments.out)
    if logs_are_json():
        log.info("%s", describe(summary), extra={"facts": summary})
    else:
        print(describe(summary))


def _serve(arguments: argparse.Namespace) -> None:
    flags = {"port": arguments.port, "host": arguments.host and json.dumps(arguments.host)}
    arguments.set += [f"serve.{name}={value}" for name, value in flags.items() if value is not None]
    config = config_of(arguments, training=False)
    from ops.server import serve

    serve(config)


def _check(arguments: argparse.Namespace) -> None:
    from ops.check import check

    failures = 0
    for finding in check(config_of(arguments)):
        print(f"{finding.verdict:7} {finding.subject:12} {one_line(finding.text)}", flush=True)
        failures += finding.verdict == "FAILED"
    if failures:
        raise UserError(f"{failures} of the checks failed")


def _versions(arguments: argparse.Namespace) -> None:
    from ops.versions import list_versions

    print(list_versions(config_of(arguments, training=False)))


def _rollback(arguments: argparse.Namespace) -> None:
    from ops.versions import rollback

    if arguments.number is None and (arguments.reset_learner or not arguments.release):
        raise UserError("rollback needs a version number, or --release alone")
    config = config_of(arguments, training=False)
    print(rollback(config, arguments.number, arguments.release, arguments.reset_learner))


def _demo(arguments: argparse.Namespace) -> None:
    from ops.demo import demo

    demo(arguments.kafka, arguments.seconds)

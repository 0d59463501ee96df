"""What the subcommands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamer.config.settings import Config

Command = Callable[[argparse.Namespace], None]


def add_command(commands: Any, name: str, run: Command, summary: str, config: bool = True) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(command=run)
    if config:
        parser.add_argument("config", type=Path, metavar="CONFIG", help="the YAML config")
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    parser.add_argument("-q", "--quiet", action="store_true", help="log only warnings and alarms")
    parser.add_argument("--log-format", choices=["text", "json"], help="default: text")
    return parser


def config_of(arguments: argparse.Namespace, training: bool = True) -> "Config":
    from streamer.config.file import load_config

    return load_config(arguments.config, arguments.set, training)

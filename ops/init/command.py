"""Reads the samples, and writes the config with its comments."""

import json
import shlex
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import yaml

from ops.init.guesses import MOST_CLICKS, MOST_IMPRESSIONS, Draft, draft_config
from ops.init.sample import Sample
from streamer.backtest.span import ALL_TIME
from streamer.config.file import build_config, key_path
from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.files.log_file import LogFile, open_database

_ORDER = ("kafka", "impressions", "clicks", "join", "user", "item", "features", "model", "publish")
_NO_TIME = "no field reads as a time, so rows count in their order; if one is, set impressions.time and time_format"
_FOR_THE_DAEMON = """\
# For the daemon, also give `impressions` and `clicks` a `topic`, and add:
# kafka: {bootstrap_servers: localhost:9092}"""


def init(arguments: Namespace) -> str:
    """Returns what to print."""
    out: Path = arguments.out
    if out.exists():
        raise UserError(f"{out} exists already; name another file with --out")
    given = _given(arguments)
    one_log = arguments.clicks in (None, arguments.impressions)
    with tempfile.TemporaryDirectory() as folder, open_database(Path(folder)) as database:
        if arguments.kafka:
            logs = _copy(given, Path(folder), one_log)
        else:
            logs = [LogFile(arguments.impressions), *([] if one_log else [LogFile(arguments.clicks)])]
        header = given.get("impressions.columns") or logs[0].made_up_header(database)
        given |= {"impressions.columns": header} if header else {}
        shown = Sample.of(logs[0], database, MOST_IMPRESSIONS, header)
        clicks = None if one_log else Sample.of(logs[1], database, MOST_CLICKS, given.get("clicks.columns", ()))
    draft = draft_config(shown, clicks, given)
    draft.guess("model.name", "deepfm")
    text = _as_yaml(draft)
    build_config(yaml.safe_load(text), out.parent)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    files = [] if arguments.kafka else ["--impressions", arguments.impressions]
    files += [] if arguments.kafka or one_log else ["--clicks", arguments.clicks]
    command = shlex.join(["freshrank", "replay", str(out), *files, "--compare", "frozen,daily", "--out", "backtest"])
    leaks = [f"left out {name!r}, which {feature.note}" for name, feature in draft.features.items() if feature.leaks]
    timeless = [] if "impressions.time" in draft.settings else [_NO_TIME]
    return "\n".join([*leaks, *timeless, f"wrote {out}. Read it over, and then run:", f"  {command}"])


def _given(arguments: Namespace) -> dict[str, Any]:
    given: dict[str, Any] = {"impressions.label": arguments.label} if arguments.label else {}
    if arguments.label and arguments.clicks:
        raise UserError("the clicks come from the label column, so --clicks cannot be given too")
    if arguments.kafka:
        given["kafka.bootstrap_servers"] = arguments.kafka
        given |= {"impressions.topic": arguments.impressions, "clicks.topic": arguments.clicks or arguments.impressions}
    for override in arguments.set:
        name, equals, value = override.partition("=")
        try:
            setting: Any = yaml.load(value, yaml.BaseLoader) if equals else None
        except yaml.YAMLError:
            setting = value
        if not setting:
            raise UserError(f"--set takes key=value, such as user=visitor_id, not {override!r}")
        path = key_path(name)
        holder, name = given, ".".join(path[:2])
        for key in path[2:]:
            holder, name = holder.setdefault(name, {}), key
        holder[name] = setting
    return given


def _copy(given: dict[str, Any], folder: Path, one_log: bool) -> list[LogFile]:
    from streamer.backtest.topics import copy_topics

    kafka = {name.removeprefix("kafka."): value for name, value in given.items() if name.startswith("kafka.")}
    streams = {stream: {"topic": given[f"{stream}.topic"], "time": "-"} for stream in ("impressions", "clicks")}
    # Nothing is known of the events yet. This is the least config that reads them.
    unknown = {"join": {"key": "-", "window": "1s"}, "user": "-", "item": "--", "features": {}}
    config: Config = build_config({"kafka": kafka, **streams, "clicks": {"time": "-"}, **unknown}, Path.cwd())
    config = config.model_copy(update={"clicks": config.clicks.model_copy(update=streams["clicks"])})
    logs = list(copy_topics(config, ALL_TIME, folder, most=MOST_IMPRESSIONS)[0].values())
    return logs[:1] if one_log else logs


def _as_yaml(draft: Draft) -> str:
    sections: dict[str, list[str]] = {name: [] for name in _ORDER}
    for name, value in draft.settings.items():
        section, _, key = name.partition(".")
        sections.setdefault(section, []).append(_line(key or section, value, draft.notes.get(name), indent=bool(key)))
    for name, feature in draft.features.items():
        if f"features.{name}" not in draft.settings:
            line = _line(name, feature.kind, feature.note, indent=True)
            sections["features"].append(f"  # {line.lstrip()}" if feature.left_out else line)
    lines = ["# Guessed from a sample of the events by `freshrank init`."]
    for name, entries in sections.items():
        if name == "features" and all(entry.lstrip().startswith("#") for entry in entries):
            lines += ["features: {}", *entries]
        elif entries:
            lines += [f"{name}:", *entries] if entries[0].startswith(" ") else entries
    return "\n".join(
        [*lines, *([] if sections["kafka"] or "impressions.label" in draft.settings else [_FOR_THE_DAEMON]), ""]
    )


def _line(key: str, value: Any, note: str | None, indent: bool) -> str:
    text = f"{'  ' * indent}{_flow(key)}: {_flow(value)}"
    return f"{text:44} # {note}" if note else text


def _flow(value: Any) -> str:
    """On one line, whatever a name holds."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=2**30).strip()[1:-1]
    return text if text.isprintable() else json.dumps(value)

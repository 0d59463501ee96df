"""Reading a config from YAML, with overrides and messages that name the key."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from streamer.config.settings import Config
from streamer.errors import UserError, suggestion
from streamer.secret import conceal

MAX_CONFIG_BYTES = 1 << 20
_MAX_VALUES = 100_000  # after aliases are expanded


class _Loader(yaml.BaseLoader):
    """Every scalar stays text until its setting's type is known, so a field named `no` or `007` keeps its name."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_config(path: str | Path, overrides: Sequence[str] = (), training: bool = True) -> Config:
    """`overrides` are `key.path=value`. Paths in the config are relative to its file.

    Without `training`, Feast is not asked for the features of `feast.service`: a version lists its own.
    """
    path = Path(path)
    try:
        with path.open("rb") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the config {path}: {error.strerror}") from error
    if len(text) > MAX_CONFIG_BYTES:
        raise UserError(f"{path} is over 1 MiB, too large for a config")
    settings = _parse(text, str(path))
    if not isinstance(settings, dict):
        raise UserError(f"{path} is not a config: it must hold `key: value` lines")
    for override in overrides:
        _override(settings, override)
    try:
        return build_config(settings, path.resolve().parent, training)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def build_config(settings: Mapping[str, Any], folder: Path, training: bool = True) -> Config:
    if isinstance(features := settings.get("features"), dict):
        for name in (name for name, kind in features.items() if kind is None):
            raise UserError(f"features.{name} needs a kind, such as categorical, numeric or multi")
    variables: dict[str, str] = {}
    settings = _expand(settings, variables, iter(range(_MAX_VALUES)))
    settings |= {name: conceal(settings[name]) for name in ("kafka", "state_options") if name in settings}
    try:
        if isinstance(settings.get("feast"), dict) and "service" in settings["feast"]:
            settings = _with_service(settings, folder, training)
        config = Config.model_validate(settings)
    except ValidationError as error:
        # A misspelt key is also reported as a missing one, and the spelling is the cause.
        problems = sorted(error.errors(), key=lambda problem: (not _is_unknown_key(problem), -len(problem["loc"])))
        raise UserError(_describe(problems[0], variables)) from None
    return config.within(folder)


def _with_service(settings: dict[str, Any], folder: Path, training: bool) -> dict[str, Any]:
    # Live rates and crosses may name the service's features, so they cannot be checked without it.
    bare = {"features": {}, **settings, "rates": True}
    if isinstance(settings.get("model"), dict):
        bare["model"] = {**settings["model"], "crosses": None}
    if not training:
        return bare
    from streamer.config.feast_service import with_service

    config = Config.model_validate(bare).within(folder)
    assert config.feast
    return {**settings, "features": with_service(config.features, config.feast)}


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (indent with spaces, not tabs)" if "\\t" in str(error.problem) else ""
        if error.problem_mark and "\N{NO-BREAK SPACE}" in (error.problem_mark.buffer or ""):
            hint += " (it has a no-break space, as text from a web page may; type a plain one)"
        raise UserError(f"{origin}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text") from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply") from None


def key_path(name: str) -> list[str]:
    """The steps to a setting. Where the last is the name of a field, that may have dots of its own."""
    if by_field := re.fullmatch(r"(features|feast\.entities|(?:impressions|clicks)\.where)\.(.+)", name, re.DOTALL):
        return [*by_field[1].split("."), by_field[2]]
    return name.split(".", -1 if name.startswith("state_options.") else 1)


def _override(settings: dict[str, Any], override: str) -> None:
    name, equals, value = override.partition("=")
    if not equals or not name:
        raise UserError(f"--set takes key=value, such as model.name=fm, not {override!r}")
    *sections, key = key_path(name)
    for section in sections:
        settings[section] = inner = settings.get(section) or {}
        if not isinstance(inner, dict):
            raise UserError(f"--set {name}: {section} has no keys of its own")
        settings[section] = settings = dict(inner)
    settings[key] = _parse(value, f"--set {name}")


def _expand(value: Any, variables: dict[str, str], allowance: Any) -> Any:
    """Fill in ${VARIABLE} and note it in `variables`, and drop keys without a value so that their defaults apply."""
    if next(allowance, None) is None:
        raise UserError(f"the config has over {_MAX_VALUES} values")
    if isinstance(value, Mapping):
        return {k: _expand(v, variables, allowance) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_expand(item, variables, allowance) for item in value]
    if not isinstance(value, str) or (expanded := re.sub(r"\$\{(\w+)\}", _variable, value)) == value:
        return value
    variables[expanded] = value
    return expanded


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise UserError(f"the environment variable {match[1]} is not set")
    return os.environ[match[1]]


def _is_unknown_key(problem: Any) -> bool:
    return problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")


def _describe(problem: Any, variables: Mapping[str, str]) -> str:
    """A value from the environment may be a secret, so it is shown as the config spells it."""
    message = _explain(problem)
    for expanded, spelt in variables.items():
        message = message.replace(repr(expanded), repr(spelt))
    return message


def _explain(problem: Any) -> str:
    location = [str(part) for part in problem["loc"] if "[" not in str(part) and part != "bool"]
    name = ".".join(location)
    if _is_unknown_key(problem):
        return f"unknown key {name!r}; {suggestion(location[-1], _keys_of(location[:-1]))}"
    if problem["type"] == "missing":
        return f"{name} is missing"
    if problem["type"] == "value_error":
        return f"{name}: {problem['ctx']['error']}".removeprefix(": ")
    if problem["type"] in ("model_type", "dict_type", "dataclass_type"):
        return f"{name} must hold `key: value` pairs"
    if location[-1:] == ["token"]:
        return f"{name} must be text"
    return f"{name} is {problem['input']!r}: {problem['msg'].replace('Input', 'it', 1)}"


def _keys_of(location: list[str]) -> list[str]:
    section: Any = Config
    if location:
        annotation = Config.model_fields[location[0]].annotation
        section = next(iter(get_args(annotation)), annotation)
    if is_dataclass(section):
        return [field.name for field in fields(section)]
    assert issubclass(section, BaseModel)
    return [field.alias or name for name, field in section.model_fields.items()]

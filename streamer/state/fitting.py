"""Whether a snapshot fits a config, and how to carry it over to another list of features."""

from typing import Any

import numpy as np

from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.events import Events
from streamer.training.schema import Schema
from streamer.units import format_duration


def fixed_settings(config: Config) -> dict[str, Any]:
    """The settings that cannot change for as long as a state lives."""
    schema = Schema.of(config)
    return {
        "impressions.topic": config.impressions.topic,
        "clicks.topic": config.clicks.topic,
        "join.key": list(config.join.key),
        "join.window": format_duration(config.join.window_ms),
        "join.labels": config.join.labels,
        "user": config.user,
        "item": config.item,
        "model.name": schema.model,
        "model.dim": schema.dim,
        "model.layers": list(schema.layers),
        **{f"model.{name}": value for name, value in schema.options.items()},
    }


def require_fit(snapshot: dict[str, Any], config: Config) -> None:
    saved, wanted = dict(snapshot["settings"]), fixed_settings(config)
    for name, kind in snapshot["loop"]["models"]["schema"]["features"].items():
        saved[f"features.{name}"], wanted[f"features.{name}"] = kind, config.kinds.get(name, kind)
    for name in sorted(saved.keys() | wanted.keys()):
        if name.endswith(".topic") and not snapshot["intake"]["offsets"]:
            continue  # a replay's state has read no topic
        if saved.get(name) != wanted.get(name):
            raise UserError(
                f"{name} is {wanted.get(name, 'not set')}, but the snapshot was made with "
                f"{saved.get(name, 'its default')}; change it back, or start afresh with another state"
            )


def refit_events(state: dict[str, Any], old: list[str], new: list[str]) -> dict[str, Any]:
    """Waiting impressions lose the fields that are gone, and have no value for the new ones."""
    events = Events.from_state(state)
    if old == new or not len(events):
        return state
    samples = events.samples.combine(np.array([[p, -1] for p in positions(old, new)]))
    return events.but(samples=samples).state()


def positions(old: list[str], new: list[str]) -> list[int]:
    """Where each new field was, or -1."""
    return [old.index(name) if name in old else -1 for name in new]

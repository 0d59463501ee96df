"""One worker's state, from a snapshot that another number of workers made."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from models.group import Group
from models.weights import joined, own_part
from streamer.events import Events

State = dict[str, Any]


def reshard(parts: Iterable[State], group: Group) -> State:
    """The parts come one at a time, and only what this worker owns is kept of each.

    What all workers agree on, such as the network, the clocks and the gate, is taken from the first.
    """
    first, *_ = kept = [_own(part, group) for part in parts]

    def merge(path: str, combine: Any) -> None:
        *sections, name = path.split(".")
        holders = kept
        for section in sections:
            holders = [holder[section] for holder in holders]
        holders[0][name] = combine([holder[name] for holder in holders])

    for path in ("intake.counts", "loop.counts"):
        merge(path, lambda counts: {} if group.rank else dict(sum(map(Counter, counts), Counter[str]())))
    for path in ("intake.timeline.queues.impressions", "intake.timeline.queues.clicks", "loop.join.waiting_clicks"):
        merge(path, lambda states: _events(states).in_order().state())
    merge("loop.join.open", lambda states: _events(states).state())
    merge("loop.join.clicks", np.concatenate)
    merge("loop.models.learner.weights", joined)
    merge("loop.models.live_difference", joined)
    for name in first["loop"]["models"]["learner"]["private"]:
        merge(f"loop.models.learner.private.{name}", np.concatenate)
    for stream in first["intake"]["proven"]:
        merge(f"intake.proven.{stream}", lambda proven: sorted(set().union(*proven)))
        if first["intake"]["offsets"]:
            merge(f"intake.offsets.{stream}", _offsets)
    merge("intake.seen", _seen)
    first["loop"]["models"]["learner"]["admission"]["sightings"] = np.empty(0, np.int32)
    return first


def _own(part: State, group: Group) -> State:
    def own_events(state: State) -> State:
        events = Events.from_state(state)
        return events[np.flatnonzero(group.owns(events.key))].state()

    queues, join, models = part["intake"]["timeline"]["queues"], part["loop"]["join"], part["loop"]["models"]
    part["intake"].setdefault("seen", None)
    queues |= {stream: own_events(queue) for stream, queue in queues.items()}
    join["clicks"] = join["clicks"][group.owns(join["open"]["key"])]
    join |= {name: own_events(join[name]) for name in ("open", "waiting_clicks")}
    learner, own_rows = models["learner"], group.owns(models["learner"]["weights"]["keys"])
    learner["private"] = {name: column[own_rows] for name, column in learner["private"].items()}
    learner["weights"] = own_part(learner["weights"], group)
    models["live_difference"] = own_part(models["live_difference"], group)
    return part


def _events(states: Sequence[State]) -> Events:
    return Events.concat(list(map(Events.from_state, states)))


def _offsets(parts: Sequence[list[int]]) -> list[int]:
    """A partition's reader knows its offset. If it has not seen the partition yet, any other knows its start."""
    longest = max(parts, key=len)
    readers = (parts[number % len(parts)] for number in range(len(longest)))
    return [(offsets if number < len(offsets) else longest)[number] for number, offsets in enumerate(readers)]


def _seen(parts: Sequence[State | None]) -> State | None:
    if not (found := [part for part in parts if part]):
        return None
    waiting = {stream: np.concatenate([part["waiting"][stream] for part in found]) for stream in found[0]["waiting"]}
    return {**found[0], "last_ms": max(part["last_ms"] for part in found), "waiting": waiting}

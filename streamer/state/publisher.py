"""Turns the live version into published ones, full or delta."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from models.weights import Weights, joined
from streamer.alarms import Alarms
from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.kafka.version_topic import VersionTopic
from streamer.logs import log
from streamer.state.versions import Manifest, Versions
from streamer.state.writer import Writer
from streamer.units import format_time

if TYPE_CHECKING:
    from streamer.loop import Loop

_LONGEST_CHAIN = 50
_CATCHING_UP_S = 60  # between versions, while the loop is behind

Wanted = Literal["full", "delta", "nothing"] | None


def _take_weights(loop: "Loop", wanted: Wanted) -> Weights | None:
    """For worker 0, which alone says what is `wanted`. Unless that is None, the next delta starts from here."""
    model, wanted = loop.live.model, loop.group.first(wanted)
    parts = []
    if wanted in ("full", "delta"):
        parts = loop.group.collect(model.export() if wanted == "full" else model.export_changes())
    if wanted:
        model.table.forget_changes()
    return joined(parts) if parts else None


def _facts(loop: "Loop", parent: int | None) -> dict[str, Any]:
    assert loop.live_as_of
    event_time_ms, trained = loop.live_as_of
    metrics = loop.served.summary()
    return {
        "parent": parent,
        "event_time_ms": event_time_ms,
        "trained": trained,
        "metrics": metrics,
        "schema": loop.schema,
    }


def store_version(loop: "Loop", versions: Versions) -> None:
    """The live version, if there is one, in full and without a message on the topic. All workers must call it."""
    if loop.live_as_of and (weights := _take_weights(loop, "full")):
        versions.write(versions.highest_used() + 1, weights, **_facts(loop, None))


class Contributor:
    """In the publisher's place in the other workers, which only give their rows."""

    busy, announced = False, None

    def __init__(self) -> None:
        self.alarms = Alarms()

    def offer(self, loop: "Loop", caught_up: bool) -> None:
        _take_weights(loop, None)

    def finish(self, loop: "Loop") -> None:
        _take_weights(loop, None)

    def start_new_chain(self) -> None:
        """Worker 0 keeps the chain."""

    def close(self) -> None:
        """It holds nothing."""


class Publisher:
    """`check_owner` is called before each write."""

    def __init__(self, config: Config, versions: Versions, check_owner: Callable[[], None]) -> None:
        self._versions, self._keep, self._check_owner = versions, config.publish.keep, check_owner
        self.alarms = Alarms()
        self._writer = Writer(self.alarms, "publishing_fails")
        self._topic = VersionTopic(config)
        self._topic.create()
        last = self._topic.last()
        self._topic.stop_reading()
        self.announced = last
        self._number = max(versions.highest_used(), last.version if last else 0)
        # Servers must not go back in time. If the store has lost the last version, an equal one replaces it.
        lost = last is not None and last.version not in versions.numbers()
        self._published = (last.event_time_ms, last.trained - lost) if last else None
        self._chain: list[Manifest] = []
        self._published_at = time.monotonic()
        self._holds: list[dict[str, Any]] | None = None

    @property
    def busy(self) -> bool:
        return self._writer.busy

    def offer(self, loop: "Loop", caught_up: bool) -> None:
        """Publish the live version if it is new. While the previous one is on its way, changes add up."""
        may_publish = not self.busy and (caught_up or time.monotonic() - self._published_at > _CATCHING_UP_S)
        wanted = self._wanted(loop) if may_publish else None
        weights = _take_weights(loop, wanted)  # once in every offer, as the other workers do
        if not may_publish:
            return
        steps: list[Callable[[], object]] = []
        if loop.gate.holds and loop.gate.holds != self._holds:
            self._holds = loop.gate.holds
            steps += [self._check_owner, partial(self._versions.record_holds, self._holds)]
        if weights and loop.live_as_of:
            self._number += 1
            facts = _facts(loop, None if wanted == "full" else self._chain[-1].version)
            steps += [
                self._check_owner,
                partial(self._write, weights, facts),
                self._check_owner,
                self._announce,
                self._prune,
            ]
            self._published = loop.live_as_of
        if steps:
            self._published_at = time.monotonic()
            self._writer.start(*steps)

    def start_new_chain(self) -> None:
        """The live version was replaced, so the next is published even if it is no newer. Not while `busy`."""
        self._chain, self._published = [], None

    def _wanted(self, loop: "Loop") -> Wanted:
        if loop.live_as_of and (self._published is None or loop.live_as_of > self._published):
            return "full" if self._needs_full() else "delta"
        return None if self._chain else "nothing"  # the first version will be full

    def _needs_full(self) -> bool:
        if not 0 < len(self._chain) < _LONGEST_CHAIN:
            return True
        # A server that starts late reads the whole chain.
        return sum(delta.bytes for delta in self._chain[1:]) > 2 * self._chain[0].bytes

    def _write(self, weights: Weights, facts: dict[str, Any]) -> None:
        manifest = self._versions.write(self._number, weights, **facts)
        self._chain = [*self._chain, manifest] if manifest.parent else [manifest]

    def _announce(self) -> None:
        manifest = self._chain[-1]
        self._topic.announce(manifest)
        kind = "delta" if manifest.parent else "full"
        when = format_time(manifest.event_time_ms)
        message = f"published version {manifest.version} ({kind}, {manifest.bytes / 1e6:.1f} MB), as of {when}"
        log.info("%s", message, extra={"facts": {"version": manifest.version}})
        self.announced = manifest

    def _prune(self) -> None:
        try:
            self._versions.prune(self._keep)
        except UserError as error:
            log.warning("old versions were not deleted: %s", error)

    def finish(self, loop: "Loop") -> None:
        self._writer.finish()
        self.offer(loop, caught_up=True)
        self._writer.finish()

    def close(self) -> None:
        self._topic.close()

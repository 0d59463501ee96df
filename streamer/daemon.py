"""`freshrank run`: the loop between Kafka and the store."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from models.group import Group
from streamer.alarms import Alarms
from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.intake.background import BackgroundReader
from streamer.intake.intake import Mode
from streamer.intake.stretch import Stretch
from streamer.intake.topics import read_topics
from streamer.intake.watch import Watch
from streamer.kafka.clients import Kafka
from streamer.kafka.commits import commit_offsets
from streamer.logs import log
from streamer.state.fitting import refit_events, require_fit
from streamer.state.ownership import own
from streamer.state.publisher import Contributor, Publisher
from streamer.state.snapshots import complete_snapshots, last_number, load_snapshot, save_snapshot, snapshot_of
from streamer.state.store import Store
from streamer.state.versions import Versions
from streamer.state.writer import Writer
from streamer.status import DaemonStatus
from streamer.summary import describe
from streamer.team import join_learners

_REPORT_EVERY_S, _REQUESTS_EVERY_S = 60, 2


def run(
    config: Config, mode: Mode = Mode.FOLLOW, skip_lost: bool = False, watch: Watch | None = None
) -> dict[str, Any]:
    """Run until the mode's end, SIGTERM or SIGINT. Returns the summary."""
    store = Store.of(config)
    Kafka(config)  # wrong settings fail before anything is written
    with ExitStack() as stack:
        group = join_learners(config)
        check_owner = _no_check if group.rank else stack.enter_context(own(store))
        snapshot = load_snapshot(store, group)
        if snapshot:
            require_fit(snapshot, config)
        produce = partial(read_topics, config, mode, skip_lost, _intake_state(snapshot, config), token=group.token)
        reader = BackgroundReader(watch.around(produce) if watch else produce)
        stack.enter_context(reader)
        stack.enter_context(_on_signals(reader.stop))
        publisher: Publisher | Contributor = (
            Contributor() if group.rank else Publisher(config, Versions(store), check_owner)
        )
        stack.enter_context(closing(publisher))
        daemon = Daemon(config, store, publisher, check_owner, snapshot, group)
        del snapshot, produce
        for stretch in reader:
            daemon.take(stretch)
            if watch:
                watch.report(daemon.status(stretch))
        return daemon.finish()


def _no_check() -> None:
    """Worker 0 owns the store for the group, and the others end when it does."""


class Daemon:
    def __init__(
        self, config: Config, store: Store, publisher: Publisher | Contributor, check_owner: Callable[[], None],
        snapshot: dict[str, Any] | None, group: Group,
    ) -> None:  # fmt: skip
        from streamer.loop import Loop  # torch loads while the reader starts

        self._config, self._store, self._publisher, self._check_owner = config, store, publisher, check_owner
        self._versions = Versions(store)
        self._loop = Loop(config, saved=snapshot and snapshot["loop"], group=group)
        self._group, self._snapshot_number = group, group.first(last_number(store))
        self._alarms = Alarms()
        self._snapshotter = Writer(self._alarms, "snapshots_fail")
        self._last_reset: str | None = snapshot["last_reset"] if snapshot else None
        self._reported_at, self._asked_at = time.monotonic(), 0.0
        self._snapshot_at: float | None = None
        trained, device = f"{group.total(self._loop.counts['trained']):,}", self._loop.learner.model.device
        how = "resumed from a snapshot" if snapshot else "starting afresh"
        where = f"{device}" + (f" in {group.size} workers" if group.size > 1 else "")
        log.info("training %s on %s, %s, after %s impressions", config.model.name, where, how, trained)

    def take(self, stretch: Stretch) -> None:
        self._follow_requests()
        self._loop.advance(stretch)
        if stretch.checkpoint and (stretch.last or not self._group.total(self._snapshotter.busy)):
            self._snapshot(stretch.checkpoint)
        self._publisher.offer(self._loop, stretch.caught_up)
        if time.monotonic() - self._reported_at > _REPORT_EVERY_S:
            self._reported_at = time.monotonic()
            summary = self._loop.summary()
            log.info("%s", describe(summary), extra={"facts": summary})

    def status(self, stretch: Stretch) -> DaemonStatus:
        loop = self._loop
        every_alarms = stretch.alarms, loop.alarms, self._alarms, self._publisher.alarms
        return DaemonStatus(
            manifest=self._publisher.announced,
            ids=len(loop.learner.model.table),
            alarms={name: message for alarms in every_alarms for name, message in alarms.active.copy().items()},
            feast=stretch.status.feast,
            summary=loop.summary(),
            reader=stretch.status,
            until_ms=stretch.until_ms,
            live_ms=loop.live_as_of[0] if loop.live_as_of else None,
            drift_ms=max(loop.drift.found_ms, default=None),
            open_impressions=len(loop.join),
            snapshot_at=self._snapshot_at,
        )

    def finish(self) -> dict[str, Any]:
        self._snapshotter.finish()
        self._publisher.finish(self._loop)
        summary = self._loop.final_summary()
        summary["alarms"] = sorted({*summary["alarms"], *self._alarms.raised, *self._publisher.alarms.raised})
        return summary

    def _snapshot(self, intake: dict[str, Any]) -> None:
        """The order is the one in docs/safety.md. A crash after any step loses nothing."""
        self._snapshotter.finish()
        self._snapshot_number += 1
        state = snapshot_of(self._config, intake, self._loop.state(), self._group, self._last_reset)
        self._snapshotter.start(
            self._check_owner,
            partial(save_snapshot, self._store, state, self._config.snapshot.keep, self._snapshot_number, self._group),
            partial(self._note_snapshot, self._last_reset),
            partial(commit_offsets, self._config, intake["offsets"], self._group),
        )

    def _note_snapshot(self, last_reset: str | None) -> None:
        self._snapshot_at = time.time()
        # The last worker to finish finds the snapshot complete.
        if last_reset and (self._snapshot_number, self._group.size) in complete_snapshots(self._store):
            self._versions.drop_reset_request(last_reset)

    def _follow_requests(self) -> None:
        """Carry out `freshrank rollback --reset-learner`."""
        from streamer.serving.subscriber import load_version

        if self._group.first(self._publisher.busy or time.monotonic() - self._asked_at < _REQUESTS_EVERY_S):
            return
        request, earlier, trouble = None, None, None
        try:
            request = self._versions.reset_request()
            if request and request["id"] != self._last_reset:
                earlier = load_version(self._versions, request["version"], self._loop.live.model.device)
        except UserError as error:
            trouble = f"cannot look for or carry out a reset of the learner: {error}"
        self._alarms.update("reset_fails", trouble)
        self._asked_at = time.monotonic()
        loaded = self._group.gather(request if earlier else None)
        if request and earlier and all(each == request for each in loaded):
            self._loop.restart_from(earlier)
            self._publisher.start_new_chain()
            self._last_reset = request["id"]
            log.warning("training restarts from version %d", request["version"])


def _intake_state(snapshot: dict[str, Any] | None, config: Config) -> dict[str, Any] | None:
    if snapshot is None:
        return None
    queues = snapshot["intake"]["timeline"]["queues"]
    queues["impressions"] = refit_events(
        queues["impressions"], list(snapshot["loop"]["models"]["schema"]["features"]), list(config.kinds)
    )
    return snapshot["intake"]


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal stops the daemon in good order. A second one has its usual effect."""
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        stop()

    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()

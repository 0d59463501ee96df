"""Keeps a live model at the newest published version, or at the pinned one."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import torch

from models.samples import Samples
from streamer.alarms import Alarms
from streamer.errors import EXPECTED, UnavailableError, UserError
from streamer.kafka.version_topic import VersionTopic
from streamer.logs import log
from streamer.state.versions import Manifest, Versions
from streamer.training.live import LiveModel

_LOOK_EVERY_S = 2.0


class Serving(NamedTuple):
    manifest: Manifest
    live: LiveModel


def load_version(versions: Versions, number: int | None, device: torch.device) -> Serving:
    """None stands for the one that servers have."""
    chain = versions.chain(versions.current() if number is None else number)
    live = LiveModel(chain[0].model_schema, device)
    for manifest in chain:
        live.model.load(versions.weights(manifest))
    return Serving(chain[-1], live)


class Subscriber:
    """The topic says when to look, and the store says what to serve. Hold `lock` while using `serving`.

    Without a topic, it looks at the store every few seconds.
    `prepare` is called before a version with a new schema is served, and may refuse it by raising.
    """

    def __init__(
        self,
        versions: Versions,
        topic: VersionTopic | None,
        device: torch.device,
        prepare: Callable[[Manifest], None],
    ) -> None:
        self._versions, self._device, self._prepare = versions, device, prepare
        self.lock = threading.Condition()
        self.serving: Serving | None = None
        self.alarms = Alarms()
        self._stop = threading.Event()
        self._wake = threading.Event()
        # Two threads, so that a broker that does not answer cannot delay a rollback.
        self._threads = [threading.Thread(target=self._follow, daemon=True)]
        if topic:
            self._threads.append(threading.Thread(target=self._listen, args=(topic,), daemon=True))
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        self._wake.set()
        for thread in self._threads:
            thread.join(timeout=2)

    def _listen(self, topic: VersionTopic) -> None:
        while not self._stop.is_set():
            try:
                if topic.wait(200):
                    self._wake.set()
                self.alarms.update("kafka_down", None)
            except UserError as error:
                self.alarms.update("kafka_down", str(error))
                self._stop.wait(1)
        topic.close()

    def _follow(self) -> None:
        while not self._stop.is_set():
            self._wake.clear()
            try:
                self._catch_up()
                self.alarms.update("version_unreadable", None)
            except EXPECTED as error:
                self.alarms.update("version_unreadable", str(error))
            except Exception as error:  # if this thread ended, one version would be served for ever, with no alarm
                self.alarms.update("version_unreadable", repr(error))
            self._wake.wait(_LOOK_EVERY_S)

    def _catch_up(self) -> None:
        pinned = self._versions.pinned()
        candidates = [pinned] if pinned else self._versions.numbers()
        if self.serving and not candidates:
            raise UserError(f"the versions in {self._versions.store.url} are gone")
        while candidates:
            try:
                return self._go_to(candidates.pop())
            except UnavailableError:
                raise
            except UserError as error:
                # With nothing to serve meanwhile, an older version is better than none.
                if self.serving or not candidates:
                    raise
                self.alarms.update("version_unreadable", str(error))
        return None

    def _go_to(self, number: int) -> None:
        serving = self.serving
        if serving and serving.manifest.version == number:
            return
        chain = self._versions.chain(number, serving and serving.manifest.version)
        if serving and chain[0].parent:
            deltas = [self._versions.weights(manifest) for manifest in chain]
            with self.lock:
                for delta in deltas:
                    serving.live.model.load(delta)
                serving.live.model.table.forget_changes()
                self._serve(Serving(chain[-1], serving.live))
        else:
            self._prepare(chain[-1])
            serving = load_version(self._versions, number, self._device)
            serving.live.score(Samples.empty(1, len(serving.live.schema.features)))  # loads the kernels
            self._serve(serving)
        log.info("serving version %d", number, extra={"facts": {"version": number}})

    def _serve(self, serving: Serving) -> None:
        with self.lock:
            self.serving = serving
            self.lock.notify_all()

"""The one loop behind the daemon and the replay: score, join, train, gate. Only event time drives it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from models.model import Weights, all_finite, explaining_gpu_memory
from models.samples import Samples
from streamer.alarms import Alarms, log
from streamer.click_guard import ClickGuard
from streamer.config import Config
from streamer.counts import Counts, in_full
from streamer.diet import Diet
from streamer.drift import Drift
from streamer.events import END_OF_TIME, START_OF_TIME, Cursor, Events
from streamer.fitting import refit_events
from streamer.gate import Gate
from streamer.intake import Stretch
from streamer.join import Join
from streamer.metrics import Quality, log_losses
from streamer.model_pair import ModelPair
from streamer.schema import Schema
from streamer.subscriber import Serving
from streamer.units import format_time

_PROBE_ROWS = 256


class Loop:
    """`on_trained` is given each tick's trained impressions and their labels. `saved` is an earlier `state()`.

    `on_scored` is given each tick's impressions, without live rates, and their logits as served.
    """

    @explaining_gpu_memory()
    def __init__(
        self,
        config: Config,
        on_trained: Callable[[Events, np.ndarray], None] | None = None,
        saved: dict[str, Any] | None = None,
        on_scored: Callable[[Events, np.ndarray], None] | None = None,
    ) -> None:
        self._models = ModelPair(config, saved and saved["models"])
        self.schema, self.learner, self.live = self._models.schema, self._models.learner, self._models.live
        self.counts: Counts = Counter()
        self.alarms = Alarms()
        self.join = Join(config.join.window_ms, config.join.lateness_ms, self.counts, config.join.labels == "eager")
        self.guard = ClickGuard(self.alarms)
        self.diet = Diet(config, self.alarms)
        self.drift = Drift()
        self.gate = Gate(self.alarms)
        self.served = Quality()
        self.time_ms = START_OF_TIME
        self.live_as_of: tuple[int, int] | None = None  # event time and rows trained, at the last promotion
        self._tick_ms = config.publish.every_ms
        self._on_trained, self._on_scored = on_trained, on_scored
        self._intake_counts: Counts = Counter()
        self._intake_alarms = Alarms()
        if saved:
            self._restore(saved)

    @explaining_gpu_memory()
    def advance(self, stretch: Stretch) -> None:
        """Run every tick of the stretch that has something to do."""
        self._intake_counts, self._intake_alarms = stretch.counts, stretch.alarms
        self.guard.example_keys = stretch.status.example_keys
        shown, clicked, until_ms = Cursor(stretch.impressions), Cursor(stretch.clicks), stretch.until_ms
        while (next_ms := min(shown.next_due_ms, clicked.next_due_ms, self.join.next_close_ms)) < until_ms:
            self.time_ms = min((next_ms // self._tick_ms + 1) * self._tick_ms, until_ms)
            self._tick(shown.pop_before(self.time_ms), clicked.pop_before(self.time_ms))
        if until_ms == END_OF_TIME:
            self.join.close()

    def _tick(self, impressions: Events, clicks: Events) -> None:
        if len(impressions):
            samples, logits = self.live.score(impressions.samples)
            if self._on_scored:
                self._on_scored(impressions, logits)
            impressions = impressions.but(samples=samples, logit=logits)
        joined = self.join.advance(impressions, clicks, self.time_ms)
        self.guard.see_clicks(clicks, joined.matches)
        labelled, labels = self._label(joined.released, joined.clicks)
        if len(labelled):
            self._measure(labelled, labels)
        fed, fed_labels = self.diet.choose(joined, clicks, labelled, labels, self.time_ms)
        if len(fed) or len(labelled):
            learned = self._train(fed, fed_labels, labelled, labels)
            self._decide(labelled.logit, learned, labels, self._jump(impressions, fed if len(fed) else labelled))

    def _label(self, released: Events, clicks: np.ndarray) -> tuple[Events, np.ndarray]:
        trusted = self.guard.trusted(released.due_ms, clicks > 0, self.time_ms)
        labels = clicks[trusted] > 0
        positives, counted = int(labels.sum()), int(clicks[trusted].sum())
        self.counts.update(
            trained=len(labels),
            unlabelled=len(released) - len(labels),
            positives=positives,
            duplicate_clicks=counted - positives,
            orphan_clicks=int(clicks.sum()) - counted,
        )
        return released.where(trusted), labels

    def _measure(self, labelled: Events, labels: np.ndarray) -> None:
        self.served.add(labelled.logit, labels)
        if self.drift.watch(log_losses(labelled.logit, labels), self.time_ms):
            self.learner.rejuvenate()
        if self._on_trained:
            self._on_trained(labelled, labels)

    def _train(self, fed: Events, fed_labels: np.ndarray, labelled: Events, labels: np.ndarray) -> np.ndarray:
        """Returns the learner's logits for the labelled impressions: from before its steps, if it was fed those."""
        learned = self.learner.fit(self._inputs(fed), fed_labels, self.time_ms)
        if len(labelled):
            self.live.rates.count(self.learner, labelled.samples, labels, self.time_ms)
        return learned if fed is labelled else self.learner.model.logits(self._inputs(labelled))

    def _inputs(self, impressions: Events) -> Samples:
        return self.schema.with_crosses(impressions.samples) if len(impressions) else impressions.samples

    def _jump(self, shown: Events, older: Events) -> float:
        """How far the learner's logits are from the live version's, on this tick's impressions if it has any."""
        probe = self._inputs((shown if len(shown) else older)[-_PROBE_ROWS:])
        live = shown.logit[-_PROBE_ROWS:] if len(shown) else self.live.model.logits(probe)
        with np.errstate(invalid="ignore", over="ignore"):
            return float(np.abs(self.learner.model.logits(probe) - live).mean())

    def _decide(self, served: np.ndarray, learned: np.ndarray, labels: np.ndarray, jump: float) -> None:
        candidate = self.learner.model.export_changes()
        verdict = self.gate.judge(served, learned, labels, jump, all_finite(candidate), self.time_ms)
        if verdict.reason is None:
            self.promote(candidate)
            return
        log.info("held the candidate of %s: %s", format_time(self.time_ms), verdict.reason)
        if verdict.diverged:
            log.warning("the learner has diverged, and goes back to the live version")
            self._models.send_learner_back(self.time_ms)

    def promote(self, candidate: Weights) -> None:
        self._models.promote(candidate, self.time_ms)
        self.live_as_of = self.time_ms, self.counts["trained"]

    def restart_from(self, earlier: Serving) -> None:
        self._models.restart_from(earlier, self.time_ms)
        self.gate.forget_evidence()

    def summary(self) -> dict[str, Any]:
        return {
            "counts": in_full(self.counts + self._intake_counts),
            "served": self.served.summary(),
            "versions": {"promoted": self.gate.promoted, "held": self.gate.held},
            "drift": [format_time(time_ms) for time_ms in self.drift.found_ms],
            "alarms": sorted(self.alarms.raised | self._intake_alarms.raised),
        }

    def final_summary(self) -> dict[str, Any]:
        return {**self.summary(), "model_digest": self.live.model.digest()}

    def state(self) -> dict[str, Any]:
        return {
            **{name: part.state() for name, part in self._parts().items()},
            "models": self._models.state(),
            "counts": dict(self.counts),
            "time_ms": self.time_ms,
            "live_as_of": self.live_as_of,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        schema = Schema.model_validate(state["models"]["schema"])
        state["join"]["open"] = refit_events(state["join"]["open"], schema.fields, self.schema.fields)
        for name, part in self._parts().items():
            part.restore(state[name])
        self.counts.update(state["counts"])
        self.time_ms = state["time_ms"]
        # After a change of features, servers keep their version until a new one passes the gate.
        if state["live_as_of"] and schema == self.schema:
            self.live_as_of = tuple(state["live_as_of"])

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("join", "guard", "diet", "drift", "gate", "served")}

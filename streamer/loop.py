"""The one loop behind the daemon and the replay: score, join, train, gate. Only event time drives it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from models.group import ALONE, Group
from models.model import explaining_gpu_memory
from models.samples import Samples
from models.weights import Weights, all_finite
from streamer.alarms import Alarms
from streamer.config.settings import Config
from streamer.counts import Counts, in_full
from streamer.events import END_OF_TIME, START_OF_TIME, Cursor, Events
from streamer.intake.stretch import Stretch
from streamer.logs import log
from streamer.metrics import Quality, log_losses
from streamer.serving.subscriber import Serving
from streamer.state.fitting import refit_events
from streamer.training.click_guard import ClickGuard
from streamer.training.diet import Diet
from streamer.training.drift import Drift
from streamer.training.gate import Gate, Verdict
from streamer.training.join import Join
from streamer.training.model_pair import ModelPair
from streamer.training.schema import Schema
from streamer.units import format_time

_PROBE_ROWS = 256


class Loop:
    """`on_trained` is given each tick's trained impressions and their labels. `saved` is an earlier `state()`.

    `on_scored` is given each tick's impressions, without live rates, and their logits as served.
    In a group, each worker has the events of its own join keys, and all go through every tick together.
    """

    @explaining_gpu_memory()
    def __init__(
        self,
        config: Config,
        on_trained: Callable[[Events, np.ndarray], None] | None = None,
        saved: dict[str, Any] | None = None,
        on_scored: Callable[[Events, np.ndarray], None] | None = None,
        group: Group = ALONE,
    ) -> None:
        self.group = group
        self._models = ModelPair(config, saved and saved["models"], group)
        self.schema, self.learner, self.live = self._models.schema, self._models.learner, self._models.live
        self.counts: Counts = Counter()
        self.alarms = Alarms()
        self.join = Join(config.join.window_ms, config.join.lateness_ms, self.counts, config.join.labels == "eager")
        self.guard = ClickGuard(self.alarms, group=group)
        self.diet = Diet(config, self.alarms, group)
        self.drift = Drift()
        self.gate = Gate(self.alarms)
        self.served = Quality()
        self.time_ms = START_OF_TIME
        self.live_as_of: tuple[int, int] | None = None  # event time and rows trained, at the last promotion
        self._tick_ms = config.publish.every_ms
        self._on_trained, self._on_scored = on_trained, on_scored
        self._other_counts: Counts = Counter()  # the intake's, and those of other workers
        self._intake_alarms = Alarms()
        if saved:
            self._restore(saved)

    @explaining_gpu_memory()
    def advance(self, stretch: Stretch) -> None:
        """Run every tick of the stretch that has something to do."""
        self._intake_alarms, self.guard.example_keys = stretch.alarms, stretch.status.example_keys
        shown, clicked, until_ms = Cursor(stretch.impressions), Cursor(stretch.clicks), stretch.until_ms
        while (next_ms := self._next_ms(shown, clicked)) < until_ms:
            self.time_ms = min((next_ms // self._tick_ms + 1) * self._tick_ms, until_ms)
            self._tick(shown.pop_before(self.time_ms), clicked.pop_before(self.time_ms))
        if until_ms == END_OF_TIME:
            self.join.close()
        self._other_counts = sum(map(Counter, self.group.gather(self.counts + stretch.counts)), Counts()) - self.counts

    def _next_ms(self, shown: Cursor, clicked: Cursor) -> int:
        return int(self.group.numbers(shown.next_due_ms, clicked.next_due_ms, self.join.next_close_ms).min())

    def _tick(self, impressions: Events, clicks: Events) -> None:
        if any_shown := self.group.total(len(impressions)):
            impressions = self._score(impressions)
        joined = self.join.advance(impressions, clicks, self.time_ms)
        self.guard.see_clicks(clicks, joined.matches)
        labelled, labels = self._label(joined.released, joined.clicks)
        _, served, all_labels = self.group.pooled(labelled.due_ms, labelled.logit, labels)
        if len(served):
            self._measure(served, all_labels)
        if len(labelled) and self._on_trained:
            self._on_trained(labelled, labels)
        fed, fed_labels = self.diet.choose(joined, clicks, labelled, labels, self.time_ms)
        if len(served) or self.group.total(len(fed)):
            learned = self.learner.fit(self._inputs(fed), fed_labels, self.time_ms)
            if len(served):
                self.live.rates.count(self.learner, self._filled(labelled), labels, self.time_ms)
            if self.diet.is_skewed:  # otherwise the learner has scored these very rows, each before its step
                learned = self.learner.model.logits(self._inputs(labelled))
            jump = self._jump(impressions, True) if any_shown else self._jump(fed if len(fed) else labelled, False)
            self._decide(served, self.group.pooled(labelled.due_ms, learned)[1], all_labels, jump)

    def _score(self, impressions: Events) -> Events:
        features = impressions.samples if len(impressions) else Samples.empty(0, len(self.schema.features))
        samples, logits = self.live.score(features)
        if len(impressions) and self._on_scored:
            self._on_scored(impressions, logits)
        return impressions.but(samples=samples, logit=logits)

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

    def _measure(self, served: np.ndarray, labels: np.ndarray) -> None:
        self.served.add(served, labels)
        if self.drift.watch(log_losses(served, labels), self.time_ms):
            self.learner.rejuvenate()

    def _filled(self, impressions: Events) -> Samples:
        """No events have no fields either."""
        return impressions.samples if len(impressions) else Samples.empty(0, len(self.schema.fields))

    def _inputs(self, impressions: Events) -> Samples:
        return self.schema.with_crosses(impressions.samples)

    def _jump(self, impressions: Events, just_scored: bool) -> float:
        """How far the learner's logits are from the live version's, on the last of these."""
        probe = self._inputs(impressions[-_PROBE_ROWS:])
        live = impressions.logit[-_PROBE_ROWS:] if just_scored else self.live.model.logits(probe)
        with np.errstate(invalid="ignore", over="ignore"):
            distances = np.abs(self.learner.model.logits(probe) - live)
            total, rows = self.group.numbers(float(distances.sum()), len(probe)).sum(axis=0)
        return float(total / rows)

    def _decide(self, served: np.ndarray, learned: np.ndarray, labels: np.ndarray, jump: float) -> None:
        candidate = self.learner.model.export_changes()
        finite = not self.group.total(not all_finite(candidate))
        # Workers on unlike processors could differ in a last bit, and must not differ in the verdict.
        verdict = Verdict(*self.group.first(self.gate.judge(served, learned, labels, jump, finite, self.time_ms)))
        if verdict.reason is None:
            self.promote(candidate)
            return
        log.info("held the candidate of %s: %s", format_time(self.time_ms), verdict.reason)
        if verdict.diverged:
            log.warning("the learner has diverged, and goes back to the live version")
            self._models.send_learner_back(self.time_ms)

    def promote(self, candidate: Weights) -> None:
        self._models.promote(candidate, self.time_ms)
        self.live_as_of = self.time_ms, self.group.total(self.counts["trained"])

    def restart_from(self, earlier: Serving) -> None:
        self._models.restart_from(earlier, self.time_ms)
        self.gate.forget_evidence()

    def summary(self) -> dict[str, Any]:
        return {
            "counts": in_full(self.counts + self._other_counts),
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

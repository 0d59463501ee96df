"""The one loop behind the daemon and the replay: score, join, train, gate. Only event time drives it."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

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
from streamer.training.join import Join, Joined
from streamer.training.model_pair import ModelPair
from streamer.training.schema import Schema
from streamer.units import format_time

_PROBE_ROWS = 256


class _Labelled(NamedTuple):
    """A tick's released impressions whose labels can be believed."""

    impressions: Events
    labels: np.ndarray
    all_served: np.ndarray  # the logits as served, of all workers' rows
    all_labels: np.ndarray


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
        self._tick_ms, self._window_ms = config.publish.every_ms, config.join.window_ms
        self._on_trained, self._on_scored = on_trained, on_scored
        self._other_counts: Counts = Counter()  # the intake's, and those of other workers
        self._intake_alarms = Alarms()
        if saved:
            self._restore(saved)

    @explaining_gpu_memory()
    def advance(self, stretch: Stretch) -> None:
        """Run every tick of the stretch that has something to do."""
        self._intake_alarms, self.guard.example_keys = stretch.alarms, stretch.status.example_keys
        for guard in (self.guard, self.diet.guard):
            guard.distrust_before(stretch.clicks_whole_ms + self._window_ms)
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
        scored = self._score(impressions)
        joined = self.join.advance(scored, clicks, self.time_ms)
        labelled = self._label(joined, clicks)
        self._measure(labelled)
        fed, fed_labels = self.diet.choose(joined, clicks, labelled.impressions, labelled.labels, self.time_ms)
        if len(labelled.all_labels) or self.group.total(len(fed)):
            learned = self._train(fed, fed_labels, labelled)
            self._decide(labelled, learned, self._jump(scored, fed or labelled.impressions))

    def _score(self, impressions: Events) -> Events:
        """With the live version. The live rates and the scores then wait with the impressions."""
        if not self.group.total(len(impressions)):
            return impressions
        samples, logits = self.live.score(_samples(impressions, len(self.schema.features)))
        if impressions and self._on_scored:
            self._on_scored(impressions, logits)
        return impressions.but(samples=samples, logit=logits)

    def _label(self, joined: Joined, new_clicks: Events) -> _Labelled:
        self.guard.see_clicks(new_clicks, joined.matches)
        trusted = self.guard.trusted(joined.released.due_ms, joined.clicks > 0, self.time_ms)
        impressions, labels = joined.released.where(trusted), joined.clicks[trusted] > 0
        positives, counted = int(labels.sum()), int(joined.clicks[trusted].sum())
        self.counts.update(
            trained=len(labels),
            unlabelled=len(joined.released) - len(labels),
            positives=positives,
            duplicate_clicks=counted - positives,
            orphan_clicks=int(joined.clicks.sum()) - counted,
        )
        return _Labelled(impressions, labels, *self.group.pooled(impressions.due_ms, impressions.logit, labels)[1:])

    def _measure(self, labelled: _Labelled) -> None:
        if len(labelled.all_labels):
            self.served.add(labelled.all_served, labelled.all_labels)
            if self.drift.watch(log_losses(labelled.all_served, labelled.all_labels), self.time_ms):
                self.learner.rejuvenate()
        if labelled.impressions and self._on_trained:
            self._on_trained(labelled.impressions, labelled.labels)

    def _train(self, fed: Events, fed_labels: np.ndarray, labelled: _Labelled) -> np.ndarray:
        """Returns the learner's logits for the labelled rows of all workers."""
        learned = self.learner.fit(self._inputs(fed), fed_labels, self.time_ms)
        if len(labelled.all_labels):
            samples = _samples(labelled.impressions, len(self.schema.fields))
            self.live.rates.count(self.learner, samples, labelled.labels, self.time_ms)
        if self.diet.is_skewed:  # otherwise the learner has scored these very rows, each before its step
            learned = self.learner.model.logits(self._inputs(labelled.impressions))
        return self.group.pooled(labelled.impressions.due_ms, learned)[1]

    def _inputs(self, impressions: Events) -> Samples:
        return self.schema.with_crosses(impressions.samples)

    def _jump(self, scored: Events, trained: Events) -> float:
        """How far the learner's logits are from the live version's, on the latest impressions."""
        any_scored = self.group.total(len(scored))
        probe = self._inputs((scored if any_scored else trained)[-_PROBE_ROWS:])
        live = scored.logit[-_PROBE_ROWS:] if any_scored else self.live.model.logits(probe)
        with np.errstate(invalid="ignore", over="ignore"):
            distances = np.abs(self.learner.model.logits(probe) - live)
            total, rows = self.group.numbers(float(distances.sum()), len(probe)).sum(axis=0)
        return float(total / rows)

    def _decide(self, labelled: _Labelled, learned: np.ndarray, jump: float) -> None:
        """The gate: the learner becomes the live version, or is held."""
        candidate = self.learner.model.export_changes()
        finite = not self.group.total(not all_finite(candidate))
        own = self.gate.judge(labelled.all_served, learned, labelled.all_labels, jump, finite, self.time_ms)
        # Workers on unlike processors could differ in a last bit, and must not differ in the verdict.
        verdict = Verdict(*self.group.first(own))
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


def _samples(impressions: Events, fields: int) -> Samples:
    """No events have no fields either."""
    return impressions.samples if impressions else Samples.empty(0, fields)

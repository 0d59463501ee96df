"""The one loop behind the daemon and the replay: score, join, train, gate. Only event time drives it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from models.admission import Budget
from models.host import prepare_host
from models.learner import Learner
from models.model import Weights, all_finite, explaining_gpu_memory
from models.networks import plug_in
from models.refit import refit
from models.samples import Samples
from streamer.alarms import Alarms, log
from streamer.click_guard import ClickGuard
from streamer.config import Config
from streamer.counts import Counts, in_full
from streamer.diet import Diet
from streamer.drift import Drift
from streamer.errors import UserError
from streamer.events import END_OF_TIME, START_OF_TIME, Cursor, Events
from streamer.fitting import positions, refit_events
from streamer.gate import Gate
from streamer.intake import Stretch
from streamer.join import Join
from streamer.live import LiveModel
from streamer.live_rates import RATE_COLUMNS
from streamer.metrics import Quality, log_losses
from streamer.schema import Schema
from streamer.units import format_time
from streamer.warm_start import warm_start

_PROBE_ROWS = 256


class Loop:
    """`on_trained` is given each tick's trained impressions and their labels. `saved` is an earlier `state()`."""

    def __init__(
        self,
        config: Config,
        on_trained: Callable[[Events, np.ndarray], None] | None = None,
        saved: dict[str, Any] | None = None,
    ) -> None:
        prepare_host(config.train)
        plug_in(config.model.name, config.folder)
        self.schema = Schema.of(config)
        self.counts: Counts = Counter()
        self.alarms = Alarms()
        eager, budget = config.join.labels == "eager", Budget(config.ids.memory, config.ids.expire_after_ms)
        self.learner = Learner(self.schema.architecture, config.train, budget, RATE_COLUMNS, eager)
        self.live = LiveModel(self.schema, self.learner.model.device)
        self.live.model.load(self.learner.model.export())
        self.join = Join(config.join.window_ms, config.join.lateness_ms, self.counts, report_clicked=eager)
        self.guard = ClickGuard(self.alarms)
        self.diet = Diet(config, self.alarms)
        self.drift = Drift()
        self.gate = Gate(self.alarms)
        self.served = Quality()
        self.time_ms = START_OF_TIME
        self.live_as_of: tuple[int, int] | None = None  # event time and rows trained, at the last promotion
        self._tick_ms, self._seed = config.publish.every_ms, config.train.seed
        self._on_trained = on_trained
        self._intake_counts: Counts = Counter()
        self._intake_alarms = Alarms()
        if saved:
            self._restore(saved)
        else:
            warm_start(self.learner, config.model)

    @explaining_gpu_memory()
    def advance(self, stretch: Stretch) -> None:
        """Run every tick of the stretch that has something to do."""
        self._intake_counts, self._intake_alarms = stretch.counts, stretch.alarms
        shown, clicked, until_ms = Cursor(stretch.impressions), Cursor(stretch.clicks), stretch.until_ms
        while (next_ms := min(shown.next_due_ms, clicked.next_due_ms, self.join.next_close_ms)) < until_ms:
            self.time_ms = min((next_ms // self._tick_ms + 1) * self._tick_ms, until_ms)
            self._tick(shown.pop_before(self.time_ms), clicked.pop_before(self.time_ms))
        if until_ms == END_OF_TIME:
            self.join.close()

    def _tick(self, impressions: Events, clicks: Events) -> None:
        if len(impressions):
            samples, logits = self.live.score(impressions.samples)
            impressions = impressions.but(samples=samples, logit=logits)
        joined = self.join.advance(impressions, clicks, self.time_ms)
        self.guard.see_clicks(clicks, joined.matches)
        labelled, labels = self._label(joined.released, joined.clicks)
        fed, fed_labels = self.diet.choose(joined, clicks, labelled, labels, self.time_ms)
        if not len(fed) and not len(labelled):
            return
        learned = self._train(fed, fed_labels, labelled, labels)
        self._decide(labelled.logit, learned, labels, self._jump(impressions, fed if len(fed) else labelled))

    def _train(self, fed: Events, fed_labels: np.ndarray, labelled: Events, labels: np.ndarray) -> np.ndarray:
        """Returns the learner's logits for the labelled impressions."""
        learned = self.learner.fit(self._inputs(fed), fed_labels, self.time_ms)
        if len(labelled):
            self.live.rates.count(self.learner, labelled.samples, labels, self.time_ms)
        return learned if fed is labelled else self.learner.model.logits(self._inputs(labelled))

    def _inputs(self, impressions: Events) -> Samples:
        return self.schema.with_crosses(impressions.samples) if len(impressions) else impressions.samples

    def _decide(self, served: np.ndarray, learned: np.ndarray, labels: np.ndarray, jump: float) -> None:
        candidate = self.learner.model.export_changes()
        verdict = self.gate.judge(served, learned, labels, jump, all_finite(candidate), self.time_ms)
        if verdict.reason is None:
            self._promote(candidate)
            return
        log.info("held the candidate of %s: %s", format_time(self.time_ms), verdict.reason)
        if verdict.diverged:
            log.warning("the learner has diverged, and goes back to the live version")
            self.learner.reset_to(self._live_difference(), self.time_ms)
            self.learner.model.table.forget_changes()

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
        labelled = released.where(trusted)
        if len(labelled):
            self.served.add(labelled.logit, labels)
            if self.drift.watch(log_losses(labelled.logit, labels), self.time_ms):
                self.learner.rejuvenate()
            if self._on_trained:
                self._on_trained(labelled, labels)
        return labelled, labels

    def _jump(self, shown: Events, older: Events) -> float:
        """How far the learner's logits are from the live version's, on this tick's impressions if it has any."""
        probe = self._inputs((shown if len(shown) else older)[-_PROBE_ROWS:])
        live = shown.logit[-_PROBE_ROWS:] if len(shown) else self.live.model.logits(probe)
        with np.errstate(invalid="ignore", over="ignore"):
            return float(np.abs(self.learner.model.logits(probe) - live).mean())

    def _promote(self, candidate: Weights) -> None:
        self.live.model.load(candidate)
        # Ids leave only here, so the learner always has every id that the live version has.
        self.live.model.table.remove(self.learner.evict(self.time_ms))
        self.learner.model.table.forget_changes()
        self.live_as_of = self.time_ms, self.counts["trained"]

    def _live_difference(self) -> Weights:
        """What turns the learner's model into the live one."""
        table = self.learner.model.table
        return self.live.model.export_keys(table.flat("key")[table.flat("changed")])

    def restart_from(self, weights: Weights, schema: Schema) -> None:
        """Make a whole earlier version both the learner and the live version."""
        weights = self._refit(weights, schema)
        weights = {**weights, "removed": np.setdiff1d(self.learner.model.table.flat("key"), weights["keys"])}
        self.learner.reset_to(weights, self.time_ms)
        self.learner.model.table.forget_changes()
        self.live.model.load(weights)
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
            "schema": self.schema.model_dump(mode="json"),
            "live_difference": self._live_difference(),
            "counts": dict(self.counts),
            "time_ms": self.time_ms,
            "live_as_of": self.live_as_of,
        }

    @explaining_gpu_memory()
    def _restore(self, state: dict[str, Any]) -> None:
        schema = Schema.model_validate(state["schema"])
        if schema != self.schema:
            state["learner"]["weights"] = self._refit(state["learner"]["weights"], schema)
            state["live_difference"] = self._refit(state["live_difference"], schema)
            state["join"]["open"] = refit_events(state["join"]["open"], schema.fields, self.schema.fields)
            state["learner"]["adam"] = None
            state["live_as_of"] = None  # servers keep their version until one of this schema passes the gate
        for name, part in self._parts().items():
            part.restore(state[name])
        difference, table = state["live_difference"], self.learner.model.table
        self.live.model.load(state["learner"]["weights"])
        self.live.model.load(difference)
        table.forget_changes()
        table.flat("changed")[table.find(np.concatenate([difference["keys"], difference["removed"]]))] = True
        self.counts.update(state["counts"])
        self.time_ms, self.live_as_of = state["time_ms"], state["live_as_of"] and tuple(state["live_as_of"])

    def _refit(self, weights: Weights, old: Schema) -> Weights:
        if old == self.schema:
            return weights
        if (old.model, old.dim, old.layers) != (self.schema.model, self.schema.dim, self.schema.layers):
            raise UserError(
                f"it is a {old.model} of dim {old.dim} and layers {old.layers}, unlike the config's model"
            )
        sources = positions(old.fields, self.schema.fields)
        return refit(weights, old.architecture, self.schema.architecture, sources, self._seed)

    def _parts(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ("learner", "join", "guard", "diet", "drift", "gate", "served")
        }

"""Follows the main run, and measures every run and rival against its labels."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamer.backtest.delays import Delays
from streamer.backtest.plan import Plan
from streamer.backtest.predictions import Predictions
from streamer.backtest.reading import Leg, Overview
from streamer.backtest.rivals import Rival, rival
from streamer.backtest.score_sheet import ScoreSheet
from streamer.backtest.scorecard import Scorecard, block_edges
from streamer.events import Events
from streamer.loop import Loop

_ROWS_AT_A_TIME = 200_000


class Judge:
    """`sheets` are for all runs but the main one, and for the rivals."""

    def __init__(self, plan: Plan, sheets: Mapping[str, ScoreSheet], scratch: Path) -> None:
        self._plan, self._sheets, self._scratch = plan, sheets, scratch
        self._config = plan.main.config
        self.loop = Loop(self._config, self._trained, on_scored=self._scored)
        self._user, self._item = map(self.loop.schema.fields.index, (self._config.user, self._config.item))
        self._delays = Delays(self._config.join, plan.span.to_ms)
        self._rivals: dict[str, Rival] = {}
        self._pending: list[tuple[np.ndarray, ...]] = []
        self._unwritten = self._shown = 0
        self._filled = np.zeros(len(self.loop.schema.features), np.int64)

    def begin(self, overview: Overview) -> None:
        self._edges_ms, self._warmed_up_ms = block_edges(overview.sampled_ms, self._plan.warm_up_ms)
        names = [self._plan.main.name, *self._sheets]
        tick_ms = math.gcd(*(run.config.publish.every_ms for run in self._plan.runs))
        self._scorecard = Scorecard(names, self._edges_ms, self._warmed_up_ms, self._config.join.window_ms, tick_ms)
        self._predictions = Predictions(self._scratch / "predictions.parquet", overview.key_schema, names[1:])
        self._rivals = {name: rival(name, self.loop.live, self._warmed_up_ms) for name in self._plan.rivals}
        self._decided = np.zeros((len(self._edges_ms) + 1, 2), np.int64)  # promoted and held, by each block's end

    def advance(self, leg: Leg) -> None:
        stretch = leg.stretch
        self._predictions.hold(leg.keys)
        self._delays.add(stretch.impressions, stretch.clicks)
        self._example_keys = stretch.status.example_keys
        if len(stretch.impressions):
            self._shown += len(stretch.impressions)
            self._filled += np.count_nonzero(stretch.impressions.samples.lengths, axis=0)
        self.loop.advance(stretch)
        self._unwritten += len(leg.keys)
        if self._unwritten > _ROWS_AT_A_TIME:
            self._flush()
            self._predictions.forget_before(stretch.until_ms - self._config.join.window_ms)

    def _scored(self, impressions: Events, logits: np.ndarray) -> None:
        for name, each in self._rivals.items():
            self._sheets[name].write(impressions, each.score(impressions, logits))
        self._note_decisions(self._edges_ms.searchsorted(impressions.time_ms[0], side="right"))

    def _note_decisions(self, block: int) -> None:
        self._decided[block:] = self.loop.gate.promoted, self.loop.gate.held

    def _trained(self, impressions: Events, labels: np.ndarray) -> None:
        samples = impressions.samples
        for each in self._rivals.values():
            each.learn(samples, labels)
        users, items = samples.ids(self._user), samples.ids(self._item)
        self._pending.append((impressions.origin, impressions.time_ms, users, items, labels, impressions.logit))

    def _flush(self) -> None:
        if self._pending:
            origins, time_ms, users, items, labels, served = map(np.concatenate, zip(*self._pending, strict=True))
            logits = np.stack([served, *(sheet.read(origins) for sheet in self._sheets.values())])
            self._scorecard.add(time_ms, users, items, labels, logits)
            self._predictions.write(origins, time_ms, labels, logits)
        self._pending, self._unwritten = [], 0

    def finish(self) -> dict[str, Any]:
        """The findings, as report.json holds them."""
        self._flush()
        self._predictions.close()
        self._note_decisions(-1)
        card, main = self._scorecard, self._plan.main.name
        runs = {name: card.run_summary(name) for name in (*(run.name for run in self._plan.runs), *self._rivals)}
        for name in runs.keys() - {main}:
            runs[name]["against_main"] = card.difference(name, main)
        ranked = sorted((run.name for run in self._plan.runs), key=lambda name: runs[name]["logloss"] or 0)
        promoted, held = np.diff(self._decided, axis=0, prepend=0).T.tolist()
        coverage = (self._filled / max(self._shown, 1)).tolist()
        return {
            "main": main,
            "warmed_up_ms": self._warmed_up_ms if self._shown else None,
            "runs": runs,
            "best": {"runs": ranked[:2], **card.difference(*ranked[:2])} if len(ranked) > 1 else None,
            "user_share": card.user_share,
            "blocks": {**card.blocks_summary(), "promoted": promoted, "held": held},
            "holds": self.loop.gate.holds,
            "drift_ms": list(self.loop.drift.found_ms),
            "delays": self._delays.summary(),
            "example_keys": self._example_keys,
            "coverage": dict(zip(self.loop.schema.features, coverage, strict=True)),
        }

"""The learner and the live version, and every way that weights pass between them."""

from typing import Any

import numpy as np
import torch

from models.admission import Budget
from models.group import ALONE, Group
from models.host import prepare_host, scoring_threads
from models.learner import Learner
from models.networks import plug_in
from models.refit import refit
from models.sharded_learner import ShardedLearner
from models.weights import Weights, own_part
from streamer.config.settings import Config
from streamer.errors import UserError
from streamer.serving.subscriber import Serving, load_version
from streamer.state.fitting import positions
from streamer.state.store import Store
from streamer.state.versions import Versions
from streamer.training.live import LiveModel
from streamer.training.live_rates import OVERALL, RATE_COLUMNS
from streamer.training.schema import Schema


class ModelPair:
    """The rows that the learner's table marks as changed are all that the two differ in, besides the network."""

    def __init__(self, config: Config, saved: dict[str, Any] | None, group: Group = ALONE) -> None:
        prepare_host(config.train)
        plug_in(config.model.name, config.folder)
        self.schema, self._seed = Schema.of(config), config.train.seed
        budget, eager = Budget(config.ids.memory, config.ids.expire_after_ms), config.join.labels == "eager"
        self._group, kind = group, Learner if group.size == 1 else ShardedLearner
        self.learner = kind(self.schema.architecture, config.train, budget, RATE_COLUMNS, eager, group)
        self.live = LiveModel(self.schema, self.learner.model.device, group)
        self.live.model.scorers = scoring_threads(config.train) if self.live.model.device.type == "cpu" else None
        self.live.model.load(self.learner.model.export())
        if saved:
            self._restore(saved)
        elif config.model.start_from:
            versions = Versions(Store(config.model.start_from, config.state_options))
            self._take_rows_from(load_version(versions, config.model.start_version, torch.device("cpu")))

    def promote(self, candidate: Weights, now_ms: int) -> None:
        self.live.model.load(candidate)
        # Ids leave only here, so the learner always has every id that the live version has.
        self.live.model.table.remove(self.learner.evict(now_ms, keep=OVERALL))
        self.learner.model.table.forget_changes()

    def send_learner_back(self, now_ms: int) -> None:
        self.learner.reset_to(self._live_difference(), now_ms)
        self.learner.model.table.forget_changes()

    def restart_from(self, earlier: Serving, now_ms: int) -> None:
        """Make an earlier version both the learner and the live version."""
        weights = self._refit(own_part(earlier.live.model.export(), self._group), earlier.live.schema)
        weights["removed"] = np.setdiff1d(self.learner.model.table.flat("key"), weights["keys"])
        self.learner.reset_to(weights, max(now_ms, earlier.manifest.event_time_ms))
        self.learner.keep_base_rate()
        self.learner.model.table.forget_changes()
        self.live.model.load(weights)

    def _take_rows_from(self, other: Serving) -> None:
        source, model = other.live.model, self.learner.model
        if source.width != model.width:
            raise UserError(f"model.start_from has embeddings of {source.width} values, not {model.width}")
        weights = own_part(source.export(), self._group)
        weights["dense"] = {**model.export()["dense"], "base_logit": weights["dense"]["base_logit"]}
        self.learner.reset_to(weights, other.manifest.event_time_ms)
        self.learner.keep_base_rate()

    def _live_difference(self) -> Weights:
        """What turns the learner's model into the live one."""
        table = self.learner.model.table
        return self.live.model.export_keys(table.flat("key")[table.flat("changed")])

    def state(self) -> dict[str, Any]:
        return {
            "schema": self.schema.model_dump(mode="json"),
            "learner": self.learner.state(),
            "live_difference": self._live_difference(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        schema, learner = Schema.model_validate(state["schema"]), state["learner"]
        weights, difference = (self._refit(each, schema) for each in (learner["weights"], state["live_difference"]))
        self.learner.restore(
            {**learner, "weights": weights, "adam": learner["adam"] if schema == self.schema else None}
        )
        self.live.model.load(weights)
        self.live.model.load(difference)
        table = self.learner.model.table
        table.forget_changes()
        table.flat("changed")[table.find(np.concatenate([difference["keys"], difference["removed"]]))] = True

    def _refit(self, weights: Weights, old: Schema) -> Weights:
        new = self.schema
        if old == new:
            return weights
        if (old.model, old.dim, old.layers, old.options) != (new.model, new.dim, new.layers, new.options):
            raise UserError(f"it is a {old.model} of dim {old.dim} and layers {old.layers}, unlike the config's model")
        return refit(weights, old.architecture, new.architecture, positions(old.fields, new.fields), self._seed)

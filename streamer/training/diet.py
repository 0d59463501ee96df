"""What the learner is fed. Counts, live rates and the gate go by closed windows whatever is chosen here."""

from typing import Any

import numpy as np

from models.group import Group
from models.hashing import mix_all
from streamer.alarms import Alarms
from streamer.config.settings import Config
from streamer.events import Events
from streamer.training.click_guard import ClickGuard
from streamer.training.join import Joined


class Diet:
    """`models.step.Step` corrects for both of the skews that this can bring."""

    def __init__(self, config: Config, alarms: Alarms, group: Group) -> None:
        self._eager = config.join.labels == "eager"
        self._negative_rate, self._seed = config.train.negative_rate, config.train.seed
        self.is_skewed = self._eager or self._negative_rate < 1
        # By the time that closed windows show an outage, eager training would have learned from it.
        self.guard = ClickGuard(alarms, "recent_clicks_lost", group)

    def choose(
        self, joined: Joined, clicks: Events, labelled: Events, labels: np.ndarray, now_ms: int
    ) -> tuple[Events, np.ndarray]:
        if self._eager:
            labelled, labels = self._eagerly(joined, clicks, now_ms)
        if self._negative_rate == 1:
            return labelled, labels
        draws = mix_all(self._seed, labelled.key + labelled.time_ms) / 2.0**64 + 0.5
        kept = np.flatnonzero(labels | (draws < self._negative_rate))
        return labelled[kept], labels[kept]

    def _eagerly(self, joined: Joined, clicks: Events, now_ms: int) -> tuple[Events, np.ndarray]:
        """Each impression at once as a negative, and again as a positive when its click comes."""
        fed = Events.concat([joined.opened, joined.clicked.in_order()])
        order = np.argsort(fed.due_ms, kind="stable")
        labels = order >= len(joined.opened)
        self.guard.see_clicks(clicks, joined.matches)
        trusted = self.guard.trusted(np.full(len(fed), now_ms), labels, now_ms)
        return fed[order[trusted]], labels[trusted]

    def state(self) -> dict[str, Any]:
        return self.guard.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.guard.restore(state)

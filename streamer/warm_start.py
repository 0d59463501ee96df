"""`model.start_from`: a new learner takes another model's embeddings, first-order weights and rates."""

import torch

from models.learner import Learner
from streamer.config import ModelConfig
from streamer.errors import UserError
from streamer.store import Store
from streamer.subscriber import load_version
from streamer.versions import Versions


def warm_start(learner: Learner, config: ModelConfig) -> None:
    if config.start_from is None:
        return
    manifest, live = load_version(
        Versions(Store(config.start_from)), config.start_version, torch.device("cpu")
    )
    if live.model.width != learner.model.width:
        raise UserError(
            f"model.start_from has embeddings of {live.model.width} values, not {learner.model.width}"
        )
    learner.reset_to(
        {**live.model.export(), "dense": learner.model.export()["dense"]}, manifest.event_time_ms
    )

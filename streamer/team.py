"""Joins the workers that torchrun has started, if it has."""

import os
from typing import TYPE_CHECKING

from models.group import ALONE, Group

if TYPE_CHECKING:
    from streamer.config.settings import Config


def is_shared() -> bool:
    """Other launchers leave WORLD_SIZE in the environment of unrelated programs, so torchrun's own name decides."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def is_follower() -> bool:
    return is_shared() and os.environ["RANK"] != "0"


def local_rank() -> int:
    return int(os.environ["LOCAL_RANK"]) if is_shared() else 0


def join_learners(config: "Config") -> Group:
    if not is_shared():
        return ALONE
    from models.model import choose_device
    from models.torch_group import TorchGroup

    return TorchGroup(device=choose_device(config.train.device))


def join_readers(token: str) -> Group:
    """In the reading process of a worker whose group has `token`."""
    if not token:
        return ALONE
    from models.torch_group import TorchGroup

    return TorchGroup(token)

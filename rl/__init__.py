"""Agents, replay and the training loop. What `__all__` names is public; the modules may change in any release."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl.runs.policy import load_policy
    from rl.storage.transition import Transition
    from rl.training.library import make_replay, make_trainer

__all__ = ["Transition", "load_policy", "make_replay", "make_trainer"]

_HOMES = {
    "Transition": "storage.transition",
    "load_policy": "runs.policy",
    "make_replay": "training.library",
    "make_trainer": "training.library",
}


def __getattr__(name: str) -> Any:
    # Late, because the commands in `rl.cli` must set up OpenMP before torch loads.
    if name not in _HOMES:
        raise AttributeError(f"module 'rl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"rl.{_HOMES[name]}"), name)

"""Agents, replay and the training loop. What `__all__` names is public; the modules may change in any release."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl.library import make_replay, make_trainer
    from rl.policy import load_policy
    from rl.transition import Transition

__all__ = ["Transition", "load_policy", "make_replay", "make_trainer"]

_HOMES = {"Transition": "transition", "load_policy": "policy", "make_replay": "library", "make_trainer": "library"}


def __getattr__(name: str) -> Any:
    # Late, because the commands in `rl.cli` must set up OpenMP before torch loads.
    if name not in _HOMES:
        raise AttributeError(f"module 'rl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"rl.{_HOMES[name]}"), name)

"""Carry what a bridged env's wrappers have learned to evaluation, and to a resumed run."""

from typing import Any

import torch
from torch import Tensor

from envs.bridge._base import Bridge
from envs.bridge.worker.layers import layers

Learned = list[dict[str, Tensor]]


def bridge_of(env: Any) -> Bridge | None:
    inner = layers(env)[-1]
    return inner if isinstance(inner, Bridge) else None


def read_wrappers(env: Any) -> Learned:
    """Return an empty list if the wrappers have learned nothing."""
    bridge = bridge_of(env)
    states = bridge.read_wrappers() if bridge else []
    return [{path: torch.tensor(value) for path, value in state.items()} for state in states if state]


def write_wrappers(env: Any, learned: Learned, *, frozen: bool) -> None:
    if learned and (bridge := bridge_of(env)):
        states = [{path: value.numpy() for path, value in state.items()} for state in learned]
        bridge.write_wrappers(states, frozen=frozen)

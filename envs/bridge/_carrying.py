"""Carry the state of a bridged env's wrappers to evaluation and to a resumed run, in a form that torch can store."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs.bridge._base import Bridge
from envs.bridge.worker.layers import chains, layers
from envs.bridge.worker.wrapper_state import WrapperState

# A `State` for each env, or one for a vector env. `torch.load(weights_only=True)` refuses NumPy, so it has none.
Learned = list[dict[str, Any]]
_ARRAY = "__ndarray__"


def bridge_of(env: Any) -> Bridge | None:
    """Return the bridge beneath an env's wrappers, if it has one."""
    inner = layers(env)[-1]
    return inner if isinstance(inner, Bridge) else None


def read_wrappers(env: Any) -> Learned:
    """Return the wrappers' states: an empty list if none has any."""
    bridge = bridge_of(env)
    states = bridge.read_wrappers() if bridge else []
    return [
        {path: torch.tensor(x) if isinstance(x, np.ndarray) else _pack(x, path) for path, x in state.items()}
        for state in states
        if state
    ]


def write_wrappers(env: Any, learned: Learned, *, frozen: bool) -> None:
    """Load what `read_wrappers` gave, from a batch of any size. frozen: the wrappers then stop learning."""
    states = [{path: x.numpy() if isinstance(x, Tensor) else _unpack(x) for path, x in s.items()} for s in learned]
    if states and (bridge := bridge_of(env)):
        bridge.write_wrappers(states, frozen=frozen)
    elif states:
        for chain, state in zip(chains(env), itertools.cycle(states)):
            WrapperState(chain).write(state, frozen=frozen)


def require_saved_wrappers(env: Any) -> None:
    """Refuse a wrapper whose statistics would be lost to evaluation and to a resumed run."""
    if (bridge := bridge_of(env)) and (names := bridge.unsaved_wrappers()):
        raise ValueError(
            f"The wrapper {names[0]} learns from observations, but has no state_dict, so evaluation and a resumed run "
            "would start it afresh. Give it state_dict and load_state_dict, as docs/own-envs.md shows. If it is meant "
            "to start afresh, they can return {} and do nothing."
        )


def _pack(value: Any, wrapper: str) -> Any:
    """Return a part of a `state_dict` with NumPy's numbers as Python's, and its arrays as marked tensors."""
    if isinstance(value, Mapping):
        return {_pack(key, wrapper): _pack(part, wrapper) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_pack(part, wrapper) for part in value)
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.tensor(value.copy())}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, Tensor | int | float | str | bytes | None):
        raise ValueError(
            f"The state_dict of the wrapper {wrapper} holds a {type(value).__name__}. It may hold numbers, strings, "
            "arrays and tensors, in dicts, lists and tuples."
        )
    return value


def _unpack(value: Any) -> Any:
    if isinstance(value, dict):
        return value[_ARRAY].numpy() if _ARRAY in value else {key: _unpack(part) for key, part in value.items()}
    return type(value)(map(_unpack, value)) if isinstance(value, list | tuple) else value

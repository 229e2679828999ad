"""An env's own `info` as part of the bridge's: batched as Gymnasium does it, with its numbers as tensors."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs.bridge.worker.masks import FINAL_KEY, KEY

# The bridge gives these itself.
_REPLACED = {prefix + key for key in ("final_obs", KEY, FINAL_KEY) for prefix in ("", "_")}
# These mean something to a learner, so an env's own get another name.
_RENAMED = {
    prefix + key: f"{prefix}env_{key}"
    for key in ("valid", "life_lost", "is_success", "raw_reward", "game_over", "reported_score")
    for prefix in ("", "_")
}


def info_of_singles(infos: Mapping[int, Mapping[str, Any]], num_envs: int, device: torch.device) -> dict[str, Any]:
    """Join the infos of some rows. Beside each `key`, `_key` is a bool [N] of the rows that gave it."""
    return _joined({row: _own_keys(info) for row, info in infos.items() if info}, num_envs, device)


def info_of_batch(info: Any, device: torch.device) -> dict[str, Any]:
    """Return a copy of a vector env's info."""
    own = _own_keys(info) if isinstance(info, Mapping) else {}
    if isinstance(own.get("final_info"), Mapping):
        own["final_info"] = _own_keys(own["final_info"])
    return _copied(own, device)


def _own_keys(info: Mapping[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(key, key): value for key, value in info.items() if key not in _REPLACED}


def _joined(infos: Mapping[int, Mapping[str, Any]], num_envs: int, device: torch.device) -> dict[str, Any]:
    joined = {}
    for key in dict.fromkeys(key for info in infos.values() for key in info):
        values = {row: info[key] for row, info in infos.items() if key in info}
        given = np.array([row in values for row in range(num_envs)])
        joined[key], joined[f"_{key}"] = _column(values, num_envs, device), _copied(given, device)
    return joined


def _column(values: Mapping[int, Any], num_envs: int, device: torch.device) -> Any:
    """Return a tensor [N, ...] of numbers of one shape, with zeros in the other rows, and else an array of objects."""
    if all(isinstance(value, Mapping) for value in values.values()):
        return _joined(values, num_envs, device)
    with suppress(ValueError, TypeError, RuntimeError):
        if all(isinstance(value, Tensor) for value in values.values()):
            zero = torch.zeros_like(next(iter(values.values())))
            return torch.stack([values.get(row, zero) for row in range(num_envs)]).detach().to(device)
        if all(isinstance(value, int | float | np.generic | np.ndarray) for value in values.values()):
            given = np.array(list(values.values()))
            column = np.zeros((num_envs, *given.shape[1:]), given.dtype)
            column[list(values)] = given
            return torch.from_numpy(column).to(device)
    column = np.full(num_envs, None)
    for row, value in values.items():
        column[row] = value
    return column


def _copied(value: Any, device: torch.device) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(part, device) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy()).to(device) if value.dtype.kind in "biuf" else value.copy()
    return value.detach().to(device, copy=True) if isinstance(value, Tensor) else value

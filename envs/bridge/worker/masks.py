"""Find an env's action mask: in its info, in its observation, or through a method."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from envs.bridge.worker.layers import layers

KEY, FINAL_KEY = "action_mask", "final_action_mask"


def mask_among(*places: Any) -> Any:
    """Return the mask of the first of these infos and observations that has one."""
    return next((place[KEY] for place in places if isinstance(place, Mapping) and place.get(KEY) is not None), None)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return the env's `action_masks` method, as Stable-Baselines3 names it, if it has one."""
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method
    holds_envs = isinstance(layer, gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv)
    if holds_envs and all(layer.call("has_wrapper_attr", "action_masks")):
        return lambda: list(layer.call("action_masks"))
    return None


def joined(mask: Any, space: Any, concatenate: Callable[..., Any] = np.concatenate) -> Any:
    """Return as one array a mask that is dicts and tuples of arrays, as the `sample` of an action `space` takes it."""
    if isinstance(mask, np.ndarray) and mask.dtype == object:  # How a vector env's `info` holds each env's tuple.
        rows = [joined(row, space) for row in mask]
        width = max(np.size(row) for row in rows)
        return np.stack([np.zeros(width) if row is None else row for row in rows])
    if isinstance(mask, Mapping) and isinstance(space, Mapping):
        parts = [joined(mask[key], part, concatenate) for key, part in space.items()]
    elif isinstance(mask, tuple) and (isinstance(mask[0], tuple | Mapping) or np.ndim(mask[0])):
        spaces = space if isinstance(space, gymnasium.spaces.Tuple) else [None] * len(mask)
        parts = [joined(*pair, concatenate) for pair in zip(mask, spaces, strict=True)]
    else:
        return mask
    return concatenate(parts, -1)


def as_rows(masks: Any, width: int) -> Any:
    """Reshape [N, ...] to [N, width], or return None. A board is flattened, and a stack gives its newest frame."""
    shape = masks.shape[1:]
    fits = width in (math.prod(shape), math.prod(shape[1:])) and len(shape) > 0
    return masks.reshape(masks.shape[0], -1)[:, -width:] if fits else None

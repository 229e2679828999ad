"""Where an env keeps its action masks. Workers import this file, so it does without torch."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from envs.bridge.worker.layers import layers

KEY, FINAL_KEY = "action_mask", "final_action_mask"


def mask_among(*places: Any) -> Any:
    """Return the mask of the first of these infos and observations that has one."""
    return next((place[KEY] for place in places if isinstance(place, Mapping) and place.get(KEY) is not None), None)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return the outermost `action_masks`, which is Stable-Baselines3's name."""
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method
    holds_envs = isinstance(layer, gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv)
    if holds_envs and all(layer.call("has_wrapper_attr", "action_masks")):
        return lambda: list(layer.call("action_masks"))
    return None


def as_rows(masks: Any, width: int) -> Any:
    """[N, ...] -> [N, width], or None if it does not fit. A board is flattened, and a stack gives its newest."""
    shape = masks.shape[1:]
    fits = width in (math.prod(shape), math.prod(shape[1:])) and len(shape) > 0
    return masks.reshape(masks.shape[0], -1)[:, -width:] if fits else None

"""On CUDA, a run with no recipe starts from `recipe=gpu`."""

import dataclasses
import logging
from typing import Any

import torch

from rl.config.agent_file import with_agent_file
from rl.config.compose import build_config
from rl.config.env_sections import AtariConfig
from rl.config.sections import Config
from rl.device.memory import free_memory
from rl.storage.replay import bytes_per_transition
from rl.storage.spaces import Spaces

# What is left to the replay of the memory that is free once the envs are made. The rest is for the networks' work.
_SHARE_FOR_REPLAY = 0.5

_log = logging.getLogger(__name__)


def config_for_device(overrides: dict[str, Any], *, has_gpu: bool | None = None) -> Config:
    """has_gpu: whether `device=auto` will find one. None: look on this machine."""
    # The user's sizes must not decide the recipe, or one more env could mean another algorithm.
    deciding = {key: value for key, value in with_agent_file(overrides).items() if key in ("device", "env", "recipe")}
    place = build_config(deciding)
    if "recipe" in deciding or not isinstance(place.env, AtariConfig) or place.device == "cpu":
        return build_config(overrides)
    if place.device == "auto" and not (torch.cuda.is_available() if has_gpu is None else has_gpu):
        return build_config(overrides)
    config = build_config(overrides | {"recipe": "gpu"})
    if not config.agent.agent_class.defaults:  # No recipe is written for it.
        return build_config(overrides)
    return dataclasses.replace(config, keys_typed=config.without_typed("recipe"))


def announce(config: Config) -> None:
    if config.recipe == "gpu" and "recipe" not in config.typed and not config.resume:
        _log.info("On CUDA, this starts from recipe=gpu. recipe=card is a quick one, and recipe=none the laptop's")


def sized_to_memory(config: Config, spaces: Spaces, *, ranks: int) -> Config:
    """Shrink a replay that a recipe for GPUs chose, and that the device has no room for."""
    replay = config.replay
    if config.recipe not in ("gpu", "card") or replay is None or "replay.capacity" in config.typed:
        return config
    room = int(free_memory(spaces.device) * _SHARE_FOR_REPLAY) // bytes_per_transition(spaces) * ranks
    capacity = max(room // config.env.num_envs * config.env.num_envs, replay.min_size)
    if capacity >= replay.capacity:
        return config
    _log.warning("replay.capacity is %d and not %d, to fit the free memory.", capacity, replay.capacity)
    return dataclasses.replace(config, replay=dataclasses.replace(replay, capacity=capacity))

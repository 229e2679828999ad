"""On CUDA, a run with no recipe starts from `recipe=card`."""

import dataclasses
import logging
from contextlib import suppress
from typing import Any

import torch

from rl.config.compose import build_config
from rl.config.env_sections import AtariConfig
from rl.config.sections import Config
from rl.device.memory import free_memory
from rl.errors import UserError
from rl.storage.replay import bytes_per_transition
from rl.storage.spaces import Spaces

# What is left to the replay of the memory that is free once the envs are made. The rest is for the networks' work.
_SHARE_FOR_REPLAY = 0.5

_log = logging.getLogger(__name__)


def config_for_device(overrides: dict[str, Any], *, has_gpu: bool | None = None) -> Config:
    """has_gpu: whether `device=auto` will find one. None: look on this machine."""
    plain = build_config(overrides)
    if "recipe" in plain.typed or not isinstance(plain.env, AtariConfig) or not plain.agent.agent_class.defaults:
        return plain
    if plain.device == "cpu" or (
        plain.device == "auto" and not (torch.cuda.is_available() if has_gpu is None else has_gpu)
    ):
        return plain
    with suppress(UserError):
        card = build_config(overrides | {"recipe": "card"})
        if _sizes_agree(card):
            return dataclasses.replace(card, keys_typed=card.without_typed("recipe"))
    _log.warning(
        "Your sizes do not fit the settings for a card, so this starts from the laptop's, as with recipe=none."
    )
    return plain


def announce(config: Config) -> None:
    if config.recipe == "card" and "recipe" not in config.typed and not config.resume:
        _log.info("On CUDA, this starts from the settings for a card, recipe=card. recipe=none keeps the laptop's")


def sized_to_memory(config: Config, spaces: Spaces, *, ranks: int) -> Config:
    """Shrink a replay that the card's settings chose, and that the device has no room for."""
    replay = config.replay
    if config.recipe != "card" or replay is None or "replay.capacity" in config.typed:
        return config
    room = int(free_memory(spaces.device) * _SHARE_FOR_REPLAY) // bytes_per_transition(spaces) * ranks
    capacity = max(room // config.env.num_envs * config.env.num_envs, replay.min_size)
    if capacity >= replay.capacity:
        return config
    _log.warning("replay.capacity is %d and not %d, to fit the free memory.", capacity, replay.capacity)
    return dataclasses.replace(config, replay=dataclasses.replace(replay, capacity=capacity))


def _sizes_agree(config: Config) -> bool:
    """A command that sets some sizes for the laptop's settings must go on working beside the card's others."""
    assert isinstance(config.env, AtariConfig)
    agent, num_envs = config.agent.arguments, config.env.num_envs
    rows = config.env.frame_stack + agent.get("n_step", 1) + 2
    return (
        (config.replay is None or config.replay.capacity >= rows * num_envs)
        and num_envs % agent.get("groups", 1) == 0
        and (1 if config.network.recurrent else agent.get("rollout_steps", 1)) * num_envs % agent.get("batches", 1) == 0
    )

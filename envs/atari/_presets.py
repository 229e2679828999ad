"""Ready-made ways to get an env: presets, and Gymnasium's registry."""

from typing import Any, Literal

import gymnasium
from gymnasium.vector import VectorEnv

from envs.atari._env import AtariEnv
from envs.atari._games import game_ids
from envs.wrappers import ClipReward, LifeLossTerminates


def make_env(game: str, preset: Literal["training", "evaluation"], **settings: Any) -> VectorEnv:
    """Return an `AtariEnv` made with `settings`, for a loop of your own.

    "training" clips rewards to [-1, 1] and reports a lost life as `terminated`. "evaluation" plays whole games for
    raw scores. Both see the same observations.
    """
    if preset not in ("training", "evaluation"):
        raise ValueError(f"preset must be 'training' or 'evaluation', not {preset!r}.")
    env = AtariEnv(game, **settings)
    return ClipReward(LifeLossTerminates(env)) if preset == "training" else env


def register_games() -> None:
    """Register `Resident/SpaceInvaders-v0` and so on, for `gymnasium.make_vec`."""
    for game in game_ids():
        name = game.title().replace("_", "")
        gymnasium.register(f"Resident/{name}-v0", vector_entry_point="envs.atari:AtariEnv", kwargs={"game": game})

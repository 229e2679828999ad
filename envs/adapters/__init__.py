"""A `DeviceEnv` in the forms that other libraries need. See docs/migrating.md."""

import importlib.util
from typing import TYPE_CHECKING

from gymnasium.vector import VectorEnv

from envs.protocol import DeviceEnv

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

__all__ = ["to_sb3"]


def to_sb3(env: VectorEnv) -> "VecEnv":
    """Return a `DeviceEnv`, such as an `AtariEnv` or what `make_env` gives, as a `VecEnv` of Stable-Baselines3.

    Where a whole game ends, `info["episode"]` has its raw score, as if a `Monitor` lay under every wrapper.
    """
    if not isinstance(env, DeviceEnv):
        raise TypeError(
            f"to_sb3 takes a DeviceEnv, such as an AtariEnv or what envs.atari.make_env gives, not {env!r}. "
            "Stable-Baselines3 takes a single Gymnasium env as it is."
        )
    if importlib.util.find_spec("stable_baselines3") is None:
        raise ModuleNotFoundError("to_sb3 needs Stable-Baselines3: pip install stable-baselines3")
    from envs.adapters._sb3 import DeviceVecEnv

    return DeviceVecEnv(env)

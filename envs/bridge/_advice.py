"""Warnings about arguments of `from_gymnasium` that have no effect, and about envs that could be faster."""

import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from envs.bridge.worker.layers import layers
from envs.protocol import DeviceEnv


def advise(env: Any, *, num_envs: int, vectorization: str) -> None:
    for advice in _advice(env, num_envs, vectorization):
        warnings.warn(advice, stacklevel=3)


def _advice(env: Any, num_envs: int, vectorization: str) -> Iterator[str]:
    if isinstance(env, VectorEnv) and num_envs not in (1, env.num_envs):
        yield (
            f"num_envs={num_envs} has no effect: this is a vector env of {env.num_envs}. "
            "With vectorization=vector, a factory is told the number."
        )
    if isinstance(env, VectorEnv) and vectorization == "async":
        yield "vectorization=async has no effect on a vector env."
    *wrappers, inner = layers(env)
    if isinstance(inner, DeviceEnv) and not isinstance(env, DeviceEnv):
        foreign = next(type(layer).__name__ for layer in wrappers if not isinstance(layer, DeviceEnv))
        yield (
            f"Under {foreign}, {type(inner).__name__} is no longer a device env: no CUDA graph holds it, a run does "
            "not resume exactly, and a replay stores whole stacks of frames. Those of envs.wrappers keep all that."
        )
    if type(inner).__module__.startswith("envs.atari") and isinstance(inner, gymnasium.Env):
        yield "Single Atari envs go through NumPy one by one. env=atari, or AtariEnv, is many times faster."

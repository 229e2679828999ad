"""Warnings about arguments of `from_gymnasium` that have no effect, and wrappers that change scores or speed."""

import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorRewardWrapper
from gymnasium.wrappers import NormalizeReward, vector

from envs.bridge.worker.episode_info import is_recorder
from envs.bridge.worker.factory import EnvFactory
from envs.bridge.worker.layers import all_layers, layers
from envs.protocol import DeviceEnv

_CHANGE_REWARDS = (gymnasium.RewardWrapper, VectorRewardWrapper, NormalizeReward, vector.NormalizeReward)


def advise(env: Any, factory: EnvFactory, *, num_envs: int, vectorization: str) -> None:
    for advice in (*_on_arguments(env, factory, num_envs, vectorization), *_on_wrappers(env, factory)):
        warnings.warn(advice, stacklevel=3)


def _on_arguments(env: Any, factory: EnvFactory, num_envs: int, vectorization: str) -> Iterator[str]:
    if factory.kwargs and not isinstance(factory.source, str) and not callable(factory.source):
        yield f"The kwargs {list(factory.kwargs)} have no effect on an env that is already made."
    if isinstance(env, VectorEnv) and num_envs not in (1, env.num_envs):
        yield (
            f"num_envs={num_envs} has no effect: this is a vector env of {env.num_envs}. "
            "With vectorization=vector, a factory is told the number."
        )
    if isinstance(env, VectorEnv) and vectorization == "async":
        yield "vectorization=async has no effect on a vector env."


def _on_wrappers(env: Any, factory: EnvFactory) -> Iterator[str]:
    *wrappers, inner = layers(env)
    if isinstance(inner, DeviceEnv) and not isinstance(env, DeviceEnv):
        foreign = next(type(layer).__name__ for layer in wrappers if not isinstance(layer, DeviceEnv))
        yield (
            f"Under {foreign}, {type(inner).__name__} is no longer a device env: no CUDA graph holds it, a run does "
            "not resume exactly, and a replay stores whole stacks of frames. Those of envs.wrappers keep all that."
        )
    if type(inner).__module__.startswith("envs.atari") and isinstance(inner, gymnasium.Env):
        yield "Single Atari envs go through NumPy one by one. env=atari, or AtariEnv, is many times faster."
    if type(inner).__name__ == "AtariVectorEnv" and isinstance(factory.source, str):
        if factory.kwargs.get("reward_clipping", True):
            yield "ALE's vector env clips its rewards, and so the scores. Give it reward_clipping=false."
        if factory.kwargs.get("episodic_life"):
            yield "With episodic_life, scores are of single lives."
    for layer in reversed(all_layers(env)):
        if is_recorder(layer):
            return
        if isinstance(layer, _CHANGE_REWARDS):
            yield (
                f"Scores are sums of the rewards as {type(layer).__name__} changes them. For raw ones, put "
                "RecordEpisodeStatistics under it: earlier in the list of wrappers."
            )
            return

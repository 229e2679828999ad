"""Find an env's own rewards and scores, beneath the wrappers that change them for the learner."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorRewardWrapper, VectorWrapper
from gymnasium.wrappers import NormalizeReward, vector

from envs.bridge.worker.layers import Transparent, held_envs, layers

_CHANGE_REWARDS = (gymnasium.RewardWrapper, VectorRewardWrapper, NormalizeReward, vector.NormalizeReward)


class Tally(Transparent):
    """A layer that sums the rewards which pass it, however many steps the wrappers above take for one."""

    paid: Any = 0.0
    report: Any = None  # The `info["episode"]` of the last step.

    def take(self) -> Any:
        """Return what was paid since the last call."""
        paid, self.paid = self.paid, 0.0
        return paid


class SingleTally(Tally, gymnasium.Wrapper):
    was_reset = False

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.was_reset, self.report = True, None
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        _, reward, _, _, info = result = self.env.step(action)
        self.report = info.get("episode")
        try:
            self.paid += reward.item() if hasattr(reward, "item") else float(reward)
        except (TypeError, ValueError, RuntimeError):
            self.paid = math.nan  # There are several objectives, and only a wrapper makes one number of them.
        return result


class VectorTally(Tally, VectorWrapper):
    def step(self, actions: Any) -> Any:
        _, rewards, _, _, info = result = self.env.step(actions)
        self.report = info.get("episode", info.get("final_info", {}).get("episode"))
        self.paid = self.paid + (np.array(rewards) if isinstance(rewards, list | tuple) else rewards)
        return result


def tally_of(env: Any) -> Any:
    """Return the innermost `Tally` among an env's layers, or None."""
    return next((layer for layer in reversed(layers(env)) if isinstance(layer, Tally)), None)


def tally_made_env(env: Any) -> None:
    """Put a `Tally` beneath the innermost reward wrapper that an env came with, unless a recorder lies there."""
    for each in (env, *held_envs(env)):
        for layer in reversed(layers(each)):
            if is_recorder(layer) or isinstance(layer, Tally):
                break
            if isinstance(layer, _CHANGE_REWARDS):
                kind: Any = VectorTally if isinstance(layer, VectorEnv) else SingleTally
                layer.env = kind(layer.env)
                break


def is_recorder(layer: Any) -> bool:
    """Whether it is Gymnasium's `RecordEpisodeStatistics`, for one env or many, or Stable-Baselines3's `Monitor`."""
    return "episode_returns" in vars(layer) and bool({"episode_count", "rewards"} & vars(layer).keys())


def reported_score(episode: Any) -> float:
    """Return the score in an `info["episode"]`, or NaN."""
    return float(np.asarray(episode["r"]).item()) if isinstance(episode, Mapping) and "r" in episode else math.nan


class Recorder(NamedTuple):
    """A wrapper that records the statistics of a single env's episodes."""

    layer: Any

    def progress(self) -> tuple[float, object]:
        """Return the score so far, and an object that it replaces when it begins another episode."""
        if "rewards" in vars(self.layer):
            return float(sum(self.layer.rewards)), self.layer.rewards
        return float(np.asarray(self.layer.episode_returns).item()), self.layer.episode_start_time

"""Wrappers that change what a learner is told, for training loops of your own. They stay on the device."""

from gymnasium.vector import VectorWrapper
from torch import Tensor

from envs.protocol import Step

__all__ = ["ClipReward", "LifeLossTerminates"]


class LifeLossTerminates(VectorWrapper):
    """Report a lost life as `terminated`. The game goes on; `info["game_over"]` says when it has really ended."""

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        obs, reward, terminated, truncated, info = Step(*self.env.step(actions, *others))
        return Step(obs, reward, terminated | info["life_lost"], truncated, {**info, "game_over": terminated})


class ClipReward(VectorWrapper):
    """Limit each step's reward to [-1, 1]."""

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        step = Step(*self.env.step(actions, *others))
        return step._replace(reward=step.reward.clamp(-1, 1))

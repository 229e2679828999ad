"""Envs that forbid actions, in each of the ways that users' envs say so."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from envs.cartpole import CartPoleEnv
from envs.protocol import Step

ACTIONS = 5


def allowed_at(time):
    """One or two actions, and never the last."""
    return np.isin(np.arange(ACTIONS), [time % 4, time * time % 3])


class Doors(gymnasium.Env):
    """It observes the time, raises on a forbidden action, and reuses its mask's array. Its end allows nothing."""

    action_space = Discrete(ACTIONS)

    def __init__(self, place="info", ending="truncated", length=7, spoil=None):
        self._place, self._ending, self._length, self._spoil = place, ending, length, spoil or (lambda mask, _: mask)
        self._mask, time = np.zeros(ACTIONS, np.int8), Box(0, 99, (1,))
        self.observation_space = Dict(time=time, action_mask=MultiBinary(ACTIONS)) if place == "obs" else time
        if place == "method":
            self.action_masks = lambda: self._spoil(self._mask, self._time)

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return self._observe(over=False)

    def step(self, action):
        assert self._mask[action], f"forbidden action {action} at time {self._time}"
        self._time += 1
        terminated, truncated = (self._time == self._length and self._ending == x for x in ("terminated", "truncated"))
        obs, info = self._observe(over=terminated)
        return obs, -1.0, terminated, truncated, info

    def _observe(self, *, over):
        self._mask[:] = allowed_at(self._time) & (not over)
        time, mask = np.float32([self._time]), self._spoil(self._mask, self._time)
        if self._place == "obs":
            return {"time": time, "action_mask": mask.copy()}, {}
        return time, {"action_mask": mask} if self._place == "info" and mask is not None else {}


class TwoChoices(gymnasium.Env):
    observation_space, action_space = Discrete(1), MultiDiscrete([2, 3])

    def __init__(self, mask):
        self._info = {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return 0, self._info


class MaskedCartPole(CartPoleEnv):
    """On the device. Odd actions push right. The pole's side decides which are allowed."""

    def __init__(self, num_envs, device="cpu", place="info"):
        super().__init__(num_envs, device, max_episode_steps=20)
        self.single_action_space, self._place = Discrete(ACTIONS), place
        self._shown = torch.zeros(num_envs, 4, device=device)
        if place == "method":
            self.action_masks = lambda: self.mask_of(self._shown)

    def mask_of(self, obs):
        return torch.arange(ACTIONS, device=self.device) // 2 == (obs[:, 2:3] > 0)

    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset(seed=seed)
        return obs, self._show(obs)

    def step(self, actions):
        obs, *outcome, info = super().step(actions % 2)
        final = {"final_action_mask": self.mask_of(info["final_obs"])} if self._place == "info" else {}
        return Step(obs, *outcome, info | final | self._show(obs))

    def _show(self, obs):
        self._shown.copy_(obs)
        return {"action_mask": self.mask_of(obs)} if self._place == "info" else {}

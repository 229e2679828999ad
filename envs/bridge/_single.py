"""Single envs, stepped in turn in this process. Gymnasium's `SyncVectorEnv` would force their arrays through NumPy."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from envs.bridge._base import Bridge
from envs.observations import Obs
from envs.protocol import Step


class SingleEnvs(Bridge):
    def __init__(self, envs: list[gymnasium.Env[Any, Any]], device: torch.device) -> None:
        first = envs[0]
        super().__init__(first.observation_space, first.action_space, first.metadata, len(envs), device)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError("The factory returned the same env twice. It must make a new one on each call.")
        self._envs, self.render_mode = envs, first.render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        for row, env in enumerate(self._envs):
            self._obs.put(row, env.reset(seed=None if seed is None else seed + row, options=options)[0])
        return self._obs.take(), {}

    def step(self, actions: Tensor) -> Step:
        chosen, any_truncated = self._translate(actions), False
        if isinstance(chosen, np.ndarray) and chosen.ndim == 1:
            chosen = chosen.tolist()
        for row, (env, action) in enumerate(zip(self._envs, chosen, strict=True)):
            obs, reward, terminated, truncated, _ = env.step(action)
            for column, value in zip(self._outcome, (reward, terminated, truncated), strict=True):
                column.put(row, value)
            if truncated:
                self._final_obs.put(row, obs)
                any_truncated = True
            self._obs.put(row, env.reset()[0] if terminated or truncated else obs)
        obs = self._obs.take()
        rewards, terminations, truncations = (column.take() for column in self._outcome)
        return Step(
            obs, rewards, terminations, truncations, {"final_obs": self._final_obs.take() if any_truncated else obs}
        )

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self._envs)

    def close_extras(self, **kwargs: Any) -> None:
        for env in self._envs:
            env.close()

"""Single envs, stepped in turn in this process. Gymnasium's `SyncVectorEnv` would force their arrays through NumPy."""

from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.error import ResetNeeded
from torch import Tensor

from envs.bridge._base import Bridge
from envs.bridge.worker.episode_info import EpisodeInfoWrapper
from envs.bridge.worker.layers import title_of
from envs.bridge.worker.masks import FINAL_KEY, KEY
from envs.bridge.worker.wrapper_state import State
from envs.observations import Obs, map_obs
from envs.protocol import FIRST_RESET, Step, envs_to_reset, other_options


class SingleEnvs(Bridge):
    """The bridge for `vectorization="sync"`."""

    def __init__(self, envs: list[gymnasium.Env[Any, Any]], device: torch.device, *, reads_masks: bool = True) -> None:
        first = envs[0]
        super().__init__(first.observation_space, first.action_space, first.metadata, len(envs), device)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError("The factory returned the same env twice. It must make a new one on each call.")
        self._envs = [EpisodeInfoWrapper(env, row, reads_masks=reads_masks) for row, env in enumerate(envs)]
        self.render_mode, self._title = first.render_mode, title_of(first)
        # Each env's observation and info, which it gives again when only others are reset.
        self._latest: dict[int, tuple[Any, dict[str, Any]]] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        chosen = envs_to_reset(options, self.num_envs, "cpu").tolist()
        if len(self._latest) < self.num_envs and not all(chosen):
            raise ResetNeeded(FIRST_RESET)
        options = options and other_options(options)
        for row, env in enumerate(self._envs):
            if chosen[row]:
                self._latest[row] = env.reset(seed=None if seed is None else seed + row, options=options)
            self._put_latest(row)
        return self._obs.take(), self._masks_info()

    def step(self, actions: Tensor) -> Step:
        chosen, any_truncated, ended = self._env_actions(actions), False, {}
        if isinstance(self.choices.space, gymnasium.spaces.Discrete) and isinstance(chosen, np.ndarray):
            chosen = chosen.tolist()
        else:
            chosen = [map_obs(itemgetter(row), chosen) for row in range(self.num_envs)]
        for row, (env, action) in enumerate(zip(self._envs, chosen, strict=True)):
            obs, reward, terminated, truncated, own = env.step(action)
            for column, value in zip(self._outcome, (reward, terminated, truncated), strict=True):
                column.put(row, value)
            if truncated:
                self._final_obs.put(row, obs)
                self._put_mask(row, own.get(KEY), final=True)
                any_truncated = True
            if terminated or truncated:
                obs, own = env.reset()
                ended[row] = own["ending"]
            self._latest[row] = obs, own
            self._put_latest(row)
        obs = self._obs.take()
        rewards, terminations, truncations = (column.take() for column in self._outcome)
        info = {"final_obs": self._final_obs.take() if any_truncated else obs} | self._masks_info()
        if self._has_masks:
            info[FINAL_KEY] = self._final_masks.take()
        if ended:
            endings = self._no_endings()
            endings[list(ended)] = list(ended.values())
            info |= self._endings_info(endings, terminations)
        return Step(obs, rewards, terminations, truncations, info)

    def read_wrappers(self) -> list[State]:
        return [env.read_wrappers() for env in self._envs]

    def write_wrappers(self, states: list[State], *, frozen: bool) -> None:
        for env in self._envs:
            env.write_wrappers(states, frozen)

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self._envs)

    def close_extras(self, **kwargs: Any) -> None:
        for env in self._envs:
            env.close()

    def _put_latest(self, row: int) -> None:
        obs, info = self._latest[row]
        self._obs.put(row, obs)
        self._put_mask(row, info.get(KEY))

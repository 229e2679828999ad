"""Stable-Baselines3's vector env. Importing this file imports that library."""

import time
from operator import itemgetter
from typing import Any, NoReturn

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn
from torch import Tensor

from envs._episode_returns import EpisodeReturns
from envs.observations import Obs, map_obs
from envs.protocol import DeviceEnv, Step

_ONE_BATCH = "These envs are one batch, so {} cannot reach each by itself. Use the env that you gave to to_sb3."


class DeviceVecEnv(VecEnv):
    def __init__(self, env: DeviceEnv) -> None:
        self._env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata: dict[str, Any] = env.metadata | self.metadata
        self._tally = EpisodeReturns(env.num_envs, env.device)
        self._began = time.monotonic()

    def reset(self) -> VecEnvObs:
        # `seed` numbers the envs from the first on, as a `DeviceEnv` does.
        obs, info = self._env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._tally.clear()
        self.reset_infos = self._split(info)
        return _to_numpy(obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = torch.tensor(np.asarray(actions), device=self._env.device)

    def step_wait(self) -> VecEnvStepReturn:
        step = Step(*self._env.step(self._actions))
        self._env.raise_if_faulted()
        if "valid" in step.info:
            raise ValueError(
                "This env spends a step on each reset, which Stable-Baselines3 would learn from. "
                "Make it with same-step autoreset."
            )
        infos = self._split(step.info)
        self._add_endings(infos, step)
        self._add_scores(infos, step)
        return _to_numpy(step.obs), _to_numpy(step.reward), _to_numpy(step.terminated | step.truncated), infos

    def get_images(self) -> list[np.ndarray]:
        frames: Any = self._env.render()
        return [_to_numpy(frame) if isinstance(frame, Tensor) else frame for frame in frames]

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return the batch's attribute, once for each env."""
        return [getattr(self._env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> NoReturn:
        raise NotImplementedError(_ONE_BATCH.format("set_attr"))

    def set_options(self, options: list[dict] | dict | None = None) -> None:
        if options:
            raise NotImplementedError(_ONE_BATCH.format("set_options"))

    def env_method(self, method_name: str, *method_args: Any, **method_kwargs: Any) -> NoReturn:
        raise NotImplementedError(_ONE_BATCH.format("env_method"))

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """Claiming a `Monitor` makes `evaluate_policy` count whole games, and not lives."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _split(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        """Return an info for each env, of Python's own values."""
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for name, value in info.items():
            if name in ("final_obs", "episode") or name.startswith("_"):
                continue
            column = map_obs(lambda x: x.tolist() if hasattr(x, "tolist") else [x] * self.num_envs, value)
            for row in info[f"_{name}"].nonzero()[:, 0].tolist() if f"_{name}" in info else range(self.num_envs):
                infos[row][name] = column[row] if isinstance(column, list) else map_obs(itemgetter(row), column)
        return infos

    def _add_endings(self, infos: list[dict[str, Any]], step: Step) -> None:
        final_obs = step.info.get("final_obs")
        flags = zip(step.terminated.tolist(), step.truncated.tolist(), strict=True)
        for row, (terminated, truncated) in enumerate(flags):
            # Without a final observation there is nothing to bootstrap from.
            infos[row]["TimeLimit.truncated"] = truncated and not terminated and final_obs is not None
            if (terminated or truncated) and final_obs is not None:
                # A view would keep the whole batch alive.
                infos[row]["terminal_observation"] = map_obs(np.copy, _to_numpy(map_obs(itemgetter(row), final_obs)))

    def _add_scores(self, infos: list[dict[str, Any]], step: Step) -> None:
        finished = self._tally.add(step)
        for row in finished.nonzero()[:, 0].tolist():
            score, length = self._tally.score[row].item(), int(self._tally.length[row])
            infos[row]["episode"] = {"r": score, "l": length, "t": time.monotonic() - self._began}
        self._tally.clear(finished)


def _to_numpy(tree: Obs) -> Any:
    return map_obs(lambda tensor: tensor.cpu().numpy(), tree)

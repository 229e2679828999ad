"""What `gymnasium.make` gives: one console, with NumPy values."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from torch import Tensor

from envs.atari._vector import GymnasiumVectorEnv, make_vector

# What ALE's own wrappers reach for.
_OF_ALE = ("ale", "get_action_meanings")


class SingleAtariEnv(gymnasium.Env[np.ndarray, Any]):
    """`settings` are those of `AtariEnv`, and `frame_stack=None` drops the stack's axis."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, game: str | os.PathLike[str], **settings: Any) -> None:
        if isinstance(game, list | tuple) or settings.keys() & {"num_envs", "autoreset_mode", "to_numpy"}:
            raise TypeError("A list of games, num_envs, autoreset_mode and to_numpy are for gymnasium.make_vec.")
        batch = make_vector(game, autoreset_mode=AutoresetMode.DISABLED, to_numpy=True, **settings)
        assert isinstance(batch, GymnasiumVectorEnv)
        self._batch = batch
        self.observation_space, self.action_space = batch.single_observation_space, batch.single_action_space
        self.render_mode, self.action_names = batch.render_mode, batch.action_names
        self.metadata = self.metadata | {"render_fps": batch.metadata["render_fps"]}

    @property
    def ram(self) -> np.ndarray:
        """A copy of the console's RAM, uint8 [128]."""
        return self._batch.ram[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise ValueError(f"A single env's reset takes no options, and got {list(options)}.")
        super().reset(seed=seed)
        obs, info = self._batch.reset(seed=seed)
        return obs[0], _plain(info)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = np.asarray(action.cpu() if isinstance(action, Tensor) else action).reshape(-1)
        if len(actions) != 1 or actions.dtype.kind not in "iu":
            raise ValueError(f"action must be one integer, not {action!r}.")
        if self._batch._waiting.item():
            raise ResetNeeded("The episode has ended. Call env.reset().")
        obs, reward, terminated, truncated, info = self._batch.step(actions)
        return obs[0], reward.item(), terminated.item(), truncated.item(), _plain(info)

    def render(self) -> Any:
        return self._batch.render()[0]

    def snapshot(self) -> dict[str, Tensor]:
        return self._batch.snapshot()

    def restore(self, snapshot: Mapping[str, Tensor]) -> np.ndarray:
        """Continue from a snapshot of one env, and return its observation."""
        return self._batch.restore(snapshot)[0]

    def __getattr__(self, name: str) -> NoReturn:
        advice = " It does Atari's preprocessing itself, so leave those wrappers out. See docs/migrating.md."
        raise AttributeError(f"This env has no attribute {name!r}.{advice if name in _OF_ALE else ''}")


def _plain(info: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: value.item() for name, value in info.items()}

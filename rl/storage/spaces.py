"""What networks and storage need to know of an env."""

import math
from typing import Any, NamedTuple, Self

import torch
from gymnasium.spaces import Discrete, MultiDiscrete, Space
from gymnasium.vector import VectorEnv

from envs.observations import leaves, require_supported, tensor_dtype
from rl.errors import UserError


class Spaces(NamedTuple):
    obs: Space[Any]  # Of one env.
    num_actions: int
    frame_stack: int | None = None
    device: torch.device = torch.device("cpu")
    masked: bool = False  # Whether steps come with action masks.

    @classmethod
    def of(cls, env: VectorEnv) -> Self:
        obs, actions = env.single_observation_space, env.single_action_space
        try:
            require_supported(obs)
        except ValueError as error:
            raise UserError(str(error)) from error
        if not isinstance(actions, Discrete) or actions.start != 0:
            raise UserError(f"The agents need Discrete actions that start at 0, not {actions}.")
        return cls(obs, int(actions.n), getattr(env, "frame_stack", None), torch.device(getattr(env, "device", "cpu")))

    @property
    def obs_bytes(self) -> int:
        return sum(math.prod(leaf.shape) * tensor_dtype(leaf).itemsize for leaf in leaves(self.obs).values())

    @property
    def outline(self) -> str:
        """The spaces as text. A policy fits any env with the same outline."""
        parts = [f"{name} {_outline(leaf)}" for name, leaf in leaves(self.obs).items()]
        return f"{', '.join(parts)} and {self.num_actions} actions"


def _outline(leaf: Space[Any]) -> str:
    if isinstance(leaf, Discrete | MultiDiscrete):
        return f"of {(leaf.n if isinstance(leaf, Discrete) else leaf.nvec).tolist()} categories"
    return f"{leaf.dtype} {list(leaf.shape or ())}"

"""What networks and storage need to know of an env's spaces."""

from typing import NamedTuple, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv

from rl.errors import UserError


class Spaces(NamedTuple):
    obs_shape: tuple[int, ...]  # Of one env.
    obs_dtype: torch.dtype
    num_actions: int

    @classmethod
    def of(cls, env: VectorEnv) -> Self:
        obs, actions = env.single_observation_space, env.single_action_space
        if not isinstance(obs, Box) or not isinstance(actions, Discrete):
            raise UserError(f"The agents need Box observations and Discrete actions, not {obs} and {actions}.")
        return cls(obs.shape, torch.from_numpy(np.empty(0, obs.dtype)).dtype, int(actions.n))

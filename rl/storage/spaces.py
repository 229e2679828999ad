"""What networks and storage need to know of an env."""

import math
from typing import Any, NamedTuple, Self

import torch
from gymnasium.spaces import Discrete, MultiDiscrete, Space
from gymnasium.vector import VectorEnv
from torch import Tensor

from envs.actions import MOST_COMBINATIONS, Choices, require_counted
from envs.bridge._carrying import bridge_of
from envs.observations import leaves, require_supported, tensor_dtype
from rl.errors import UserError


class Spaces(NamedTuple):
    """An agent's action is an index [N], or with `choices` [N, K]. Its env may take either, whichever the agent has."""

    obs: Space[Any]  # Of one env.
    num_actions: int  # The width of scores and masks. With `choices`, their sum.
    frame_stack: int | None = None
    device: torch.device = torch.device("cpu")
    masked: bool = False  # Whether steps come with action masks.
    choices: tuple[int, ...] = ()  # The sizes of an action's choices, if the network has a head for each.
    actions: Choices | None = None  # The user's own action space, beneath any bridge.
    env_takes_choices: bool = False

    @classmethod
    def of(cls, env: VectorEnv) -> Self:
        """Return the spaces of an agent whose actions are as the env takes them."""
        obs, taken, bridge = env.single_observation_space, env.single_action_space, bridge_of(env)
        try:
            require_supported(obs)
            require_counted(taken)
            # A wrapper of the bridge may have other actions.
            actions = bridge.choices if bridge and bridge.single_action_space == taken else Choices(taken)
        except ValueError as error:
            raise UserError(str(error)) from error
        place = getattr(env, "frame_stack", None), torch.device(getattr(env, "device", "cpu"))
        takes_choices = isinstance(taken, MultiDiscrete)
        return cls(obs, 0, *place, actions=actions, env_takes_choices=takes_choices).with_heads(takes_choices)

    def with_heads(self, per_choice: bool) -> Self:
        """Return them for a network with a head for each choice, or else with an output for each combination."""
        actions = self.actions
        assert actions is not None
        if per_choice and len(actions.sizes) > 1:
            return self._replace(num_actions=sum(actions.sizes), choices=actions.sizes)
        if not actions.can_be_indexed:
            raise UserError(
                f"{actions.space} has over {MOST_COMBINATIONS:,} combinations, too many for an agent that scores each "
                "one. Use agent=ppo or agent=a2c, which have a head for each choice (network.head_per_choice=true)."
            )
        return self._replace(num_actions=actions.combinations, choices=())

    def action_for_env(self, action: Tensor) -> Tensor:
        """Return an agent's actions as the env takes them."""
        if self.actions is None or bool(self.choices) == self.env_takes_choices:
            return action
        return self.actions.index_of(action) if self.choices else self.actions.choices_of(action)

    def mask_width(self, *, is_separate: bool) -> int:
        """Return the width of a mask that has each choice's values in turn, or else each combination."""
        if self.actions is None:
            return self.num_actions
        return sum(self.actions.sizes) if is_separate else self.actions.combinations

    def mask_for_agent(self, mask: Tensor, *, is_separate: bool) -> Tensor:
        """Return such a mask as bool [N, `num_actions`]."""
        if self.actions is None or bool(self.choices) == is_separate:
            return mask.bool()
        return self.actions.separate_mask(mask.bool()) if self.choices else self.actions.joint_mask(mask.bool())

    @property
    def obs_bytes(self) -> int:
        return sum(math.prod(leaf.shape) * tensor_dtype(leaf).itemsize for leaf in leaves(self.obs).values())

    @property
    def outline(self) -> str:
        """The spaces as text. A policy fits any env with the same outline."""
        parts = [f"{name} {_outline(leaf)}" for name, leaf in leaves(self.obs).items()]
        actions = self.actions
        count = actions.combinations if actions and actions.can_be_indexed else list(self.choices) or self.num_actions
        return f"{', '.join(parts)} and {count} actions"


def _outline(leaf: Space[Any]) -> str:
    if isinstance(leaf, Discrete | MultiDiscrete):
        return f"of {(leaf.n if isinstance(leaf, Discrete) else leaf.nvec).tolist()} categories"
    return f"{leaf.dtype} {list(leaf.shape or ())}"

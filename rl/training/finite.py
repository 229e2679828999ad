"""Detect NaN, infinity and overflowing rewards from an env, so that they are not mistaken for a diverged network."""

import math

import torch
from torch import Tensor, nn

from envs.observations import Obs, leaves
from rl.errors import EnvError
from rl.networks.encoders import OwnTrunk

# Its square, times a gradient's other factors, still fits in a float32.
_LARGEST_REWARD = 1e15


def accepts_nan(policy: nn.Module) -> bool:
    """Whether the policy has a user's own encoder, which may expect NaN, as from a sensor that sees nothing."""
    return any(isinstance(module, OwnTrunk) for module in policy.modules())


class FiniteCheck:
    """Records which fields of the observation held such a value, without waiting for the device."""

    def __init__(self, title: str, obs: Obs, device: torch.device) -> None:
        self._title = title
        self._floats = [name for name, leaf in leaves(obs).items() if leaf.is_floating_point()]
        # Each stays 0 until it meets one: 0 times what is not finite is NaN.
        self._marks = torch.zeros(len(self._floats), dtype=torch.float64, device=device)

    def note(self, obs: Obs) -> None:
        if self._floats:
            found = leaves(obs)
            self._marks.add_(torch.stack([found[name].sum(dtype=torch.float64) for name in self._floats]), alpha=0)

    def raise_if_noted(self, *, forget: bool = False) -> None:
        for name, mark in zip(self._floats, self._marks.tolist(), strict=True):
            if mark != 0:
                if forget:
                    self._marks.zero_()
                raise self._error(name)

    def require_rewards(self, rewards: Tensor, *, scale: float = 0.0) -> None:
        """Refuse rewards that are not finite, or that are too large once multiplied by `scale`."""
        largest = float(rewards.abs().max())
        if not math.isfinite(largest):
            raise self._error("reward")
        if largest * scale > _LARGEST_REWARD:
            raise EnvError(
                f"The env {self._title} gave a reward of size {largest:.3g}, which would overflow the loss. "
                "If that is meant, set agent.clip_rewards=true or a small agent.reward_scale"
            )

    def _error(self, field: str) -> EnvError:
        return EnvError(f"The env {self._title} gave a value of {field} that is NaN or infinite")

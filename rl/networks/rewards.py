"""The factor between an env's rewards and those that an agent learns from."""

import torch
from torch import Tensor, nn

from rl.networks.scaling import Gather

# What the largest return so far is scaled to. A fitted support starts at -10 to 10, which leaves some room.
_SCALED_PEAK = 8.0
# A reward counts as at most this many times the largest return before it, so one outlier cannot drown all others.
_MOST_GROWTH = 4.0


class RewardScale(nn.Module):
    """`agent.reward_scale`. Without a `fixed` one, it is fitted to the largest discounted sum of |reward| so far."""

    peak: Tensor

    def __init__(self, fixed: float | None) -> None:
        super().__init__()
        self.fixed = fixed
        if fixed is None:
            self.register_buffer("peak", torch.zeros(()))  # 0 until the first reward.

    def measure(self, sums: Tensor, reward: Tensor, terminal: Tensor, *, discount: float, gather: Gather) -> None:
        """Add a step to `sums`, each env's discounted sum, and raise the peak to them. All are [N].

        A truncation does not clear a sum, since values bootstrap past it.
        """
        size = reward.abs()
        sums.mul_(discount).add_(size.minimum(_MOST_GROWTH * self.peak).where(self.peak > 0, size))
        self.peak.clamp_(min=gather(sums).max())
        sums.masked_fill_(terminal, 0)

    def forward(self, reward: Tensor) -> Tensor:
        """Return stored rewards as the agent learns from them. The collector has already applied a fixed scale."""
        return reward if self.fixed else reward / self._unit()

    def to_env_units(self, value: Tensor) -> Tensor:
        if self.fixed is None:
            return value * self._unit()
        return value if self.fixed == 1 else value / self.fixed

    def _unit(self) -> Tensor:
        return (self.peak / _SCALED_PEAK).where(self.peak > 0, 1.0)

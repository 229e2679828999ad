"""Sampling in proportion to integer masses."""

from itertools import pairwise

import torch
from torch import Tensor

_FAN_OUT = 256


class SumTree:
    """A wide tree of int64 sums. Integers add exactly, so no leaf becomes unreachable and no total drifts."""

    def __init__(self, size: int, device: torch.device) -> None:
        # Leaves first. Each level is [parents, fan-out], so that a row holds the children of one node above.
        self._levels: list[Tensor] = []
        nodes = size
        while not self._levels or nodes > 1:
            nodes = -(-nodes // _FAN_OUT)
            self._levels.append(torch.zeros(nodes, _FAN_OUT, dtype=torch.int64, device=device))
        self.leaves = self._levels[0].view(-1)[:size]

    def total(self) -> Tensor:
        return self._levels[-1].sum()

    def set(self, index: Tensor, mass: Tensor) -> None:
        """Set the leaves at `index`, [B]. An index given twice gets the larger of its masses."""
        self.leaves.scatter_reduce_(0, index, mass, "amax", include_self=False)
        for children, parents in pairwise(self._levels):
            index = index // _FAN_OUT
            parents.view(-1).scatter_(0, index, children.index_select(0, index).sum(dim=1))

    def rebuild(self) -> None:
        """Recompute every sum, after `leaves` were written directly."""
        for children, parents in pairwise(self._levels):
            parents.view(-1)[: len(children)] = children.sum(dim=1)

    def find(self, quantile: Tensor) -> Tensor:
        """Return the [B] leaves at the given float64 quantiles, in [0, 1], of the total mass, which must not be 0."""
        total = self.total()
        remainder = (quantile * total).long().minimum(total - 1).unsqueeze(1)
        node = torch.zeros_like(quantile, dtype=torch.int64)
        for level in reversed(self._levels):
            masses = level.index_select(0, node)
            ends = masses.cumsum(dim=1)
            child = torch.searchsorted(ends, remainder, right=True)
            remainder = remainder - ends.gather(1, child) + masses.gather(1, child)
            node = node * _FAN_OUT + child.squeeze(1)
        return node

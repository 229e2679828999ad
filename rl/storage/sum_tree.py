"""Sampling in proportion to integer masses."""

import math

import torch
from torch import Tensor


class SumTree:
    """A sum tree of two levels: a square of int64 leaves, and the sum of each row.

    Two wide levels take fewer operators than a deep tree. Integers add exactly, so no leaf becomes unreachable and no
    total drifts.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._width = math.isqrt(size - 1) + 1
        self._rows = torch.zeros(-(-size // self._width), self._width, dtype=torch.int64, device=device)
        # After a 0, so that the running total gives where each row starts.
        self._padded_sums = torch.zeros(len(self._rows) + 1, dtype=torch.int64, device=device)
        self._sums = self._padded_sums[1:]
        self.leaves = self._rows.view(-1)[:size]

    def set(self, index: Tensor, mass: Tensor) -> None:
        """Set the leaves at `index`, [B]. An index given twice gets the larger of its masses."""
        self.leaves.scatter_reduce_(0, index, mass, "amax", include_self=False)
        if 4 * len(index) >= len(self._rows):  # One operator for all rows then beats four for these.
            self.rebuild()
            return
        row = index // self._width
        self._sums.scatter_(0, row, self._rows.index_select(0, row).sum(dim=1))

    def rebuild(self) -> None:
        """Recompute every sum, after `leaves` were written directly."""
        torch.sum(self._rows, dim=1, out=self._sums)

    def find(self, quantile: Tensor) -> Tensor:
        """Return the [B] leaves at the given float64 quantiles, in [0, 1], of the total mass, which must not be 0."""
        starts = self._padded_sums.cumsum(dim=0)
        total = starts[-1]
        target = (quantile * total).long().minimum(total - 1)
        row = torch.searchsorted(starts[1:], target, right=True)
        ends = self._rows.index_select(0, row).cumsum(dim=1)
        column = torch.searchsorted(ends, (target - starts[row]).unsqueeze(1), right=True)
        return column.squeeze(1).add(row, alpha=self._width)

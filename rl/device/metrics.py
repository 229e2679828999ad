"""Statistics that accumulate on the device, and leave it in one transfer per log interval."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rl.device.distributed import ALONE, Ranks


class Means:
    """The running means of a fixed list of named scalars."""

    def __init__(self, names: Sequence[str], device: torch.device, *, totals: Tensor | None = None) -> None:
        self.names = tuple(names)
        # The sum for each name, then their count.
        self.totals = torch.zeros(len(names) + 1, dtype=torch.float64, device=device) if totals is None else totals
        self._one = torch.ones((), device=device)

    def add(self, values: Sequence[Tensor]) -> None:
        """Count one more value of each name, in the order of `names`."""
        self.totals += torch.stack([*(value.detach() for value in values), self._one])


def drain(*groups: Means, ranks: Ranks = ALONE) -> list[tuple[dict[str, float], int]]:
    """Return each group's means (none if nothing was added) and count over all ranks, and reset them."""
    results = []
    joined = ranks.sum(torch.cat([group.totals for group in groups]))
    on_host = joined.cpu().split([len(group.totals) for group in groups])
    for group, totals in zip(groups, on_host, strict=True):
        *sums, count = totals.tolist()
        means = {name: total / count for name, total in zip(group.names, sums, strict=True)} if count else {}
        results.append((means, int(count)))
        group.totals.zero_()
    return results

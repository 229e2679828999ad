"""A finite action space as a list of independent choices, and the conversions between its forms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from torch import Tensor

from envs.observations import Obs, own_dtype

# Up to this many combinations of several choices, a network can have an output for each.
MOST_COMBINATIONS = 4096
_MOST_OUTPUTS = 2**20


class Choices:
    """The K independent choices of an action space: each element of each leaf, in the space's own order.

    An action has three forms. Its `values` are in the space itself. Its `choices`, [N, K], count each element from 0.
    Its `index`, [N], numbers the combinations, with the last choice changing fastest.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.sizes = tuple(size for leaf in _leaves(space) for size in _range(leaf)[1])
        if not 0 < sum(self.sizes) <= _MOST_OUTPUTS:
            raise ValueError(
                f"The action space {space} has {sum(self.sizes):,} values to choose among, and an agent takes 1 to "
                f"{_MOST_OUTPUTS:,}. Split a wide choice into several, as the digits of a number."
            )
        self.combinations = math.prod(self.sizes)
        self.can_be_indexed = len(self.sizes) == 1 or self.combinations <= MOST_COMBINATIONS

    def index_of(self, choices: Tensor) -> Tensor:
        index, *others = choices.unbind(dim=1)
        for choice, size in zip(others, self.sizes[1:], strict=True):
            index = choice.add(index, alpha=size)
        return index

    def choices_of(self, index: Tensor) -> Tensor:
        columns = []
        for size in reversed(self.sizes[1:]):
            columns.append(index % size)
            index = index // size
        return torch.stack([index, *reversed(columns)], dim=1)

    def values_of(self, action: Tensor) -> Obs:
        """Return an index [N] or choices [N, K] as [N, ...] tensors, with the space's structure, starts and dtypes."""
        choices = self.choices_of(action) if action.ndim == 1 else action
        widths = [math.prod(leaf.shape) for leaf in _leaves(self.space)]
        return _values(self.space, iter(choices.split(widths, dim=1)))

    def joint_mask(self, mask: Tensor) -> Tensor:
        """[N, sum of the sizes], one choice's values after another's -> [N, combinations]."""
        joint, *others = mask.split(list(self.sizes), dim=1)
        for part in others:
            joint = (joint.unsqueeze(2) & part.unsqueeze(1)).flatten(1)
        return joint

    def separate_mask(self, joint: Tensor) -> Tensor:
        """The inverse of `joint_mask`."""
        shapes = [(math.prod(self.sizes[:k]), size, -1) for k, size in enumerate(self.sizes)]
        return torch.cat([joint.unflatten(1, shape).any(dim=(1, 3)) for shape in shapes], dim=1)


def require_counted(space: Space[Any]) -> None:
    """Refuse an action space that a `DeviceEnv` cannot have."""
    is_counted = isinstance(space, Discrete) or (isinstance(space, MultiDiscrete) and space.nvec.ndim == 1)
    if not is_counted or np.any(space.start):  # type: ignore[attr-defined]
        raise ValueError(
            f"single_action_space must be Discrete, or MultiDiscrete with one axis, and start at 0, not {space}. "
            "from_gymnasium makes that of a Gymnasium env's."
        )


def _leaves(space: Space[Any]) -> list[Any]:
    if not isinstance(space, Dict | Tuple):
        return [space]
    return [leaf for part in (space.values() if isinstance(space, Dict) else space) for leaf in _leaves(part)]


def _range(leaf: Space[Any]) -> tuple[list[int], list[int]]:
    """Return the first value and the number of values of each element."""
    if isinstance(leaf, Discrete):
        return [int(leaf.start)], [int(leaf.n)]
    if isinstance(leaf, MultiDiscrete):
        return leaf.start.ravel().tolist(), leaf.nvec.ravel().tolist()
    if isinstance(leaf, MultiBinary):
        return [0] * math.prod(leaf.shape), [2] * math.prod(leaf.shape)
    if isinstance(leaf, Box) and leaf.low.dtype.kind in "iub":
        lows, highs = (list(map(int, bound.ravel())) for bound in (leaf.low, leaf.high))
        return lows, [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    raise ValueError(
        f"The action space is {leaf}, and the agents need Discrete, MultiDiscrete, MultiBinary or a Box of integers, "
        "alone or in Dict and Tuple. For a Box of floats, try the wrapper gymnasium.wrappers.DiscretizeAction."
    )


def _values(space: Space[Any], columns: Iterator[Tensor]) -> Obs:
    if isinstance(space, Dict):
        return {key: _values(part, columns) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_values(part, columns) for part in space)
    values, starts = next(columns), _range(space)[0]
    if any(starts):
        values = values + torch.tensor(starts, device=values.device)
    return values.reshape(values.shape[0], *space.shape or ()).to(own_dtype(space))

"""Observations as trees: a tensor, or dicts and tuples of trees. The same functions walk the tree of a space."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

__all__ = ["Obs"]

Obs = Any

# Torch has these dtypes, but few operators for them.
_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}
_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# A table with a shorter side is more likely a few stacked vectors than an image.
_SHORTEST_SIDE = 16


def map_obs(function: Callable[..., Any], first: Obs, *others: Obs) -> Obs:
    """Call `function` on matching leaves, and return the results in the structure of `first`."""
    if isinstance(first, torch.Tensor):
        return function(first, *others)
    if isinstance(first, Mapping):
        return {key: map_obs(function, first[key], *(other[key] for other in others)) for key in sorted(first, key=str)}
    if isinstance(first, tuple | spaces.Tuple):
        return tuple(map_obs(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def leaves(tree: Obs, name: str = "obs") -> dict[str, Any]:
    """Return the leaves by dotted path. Keys are sorted, so the order in which an env gives them does not matter."""
    if not isinstance(tree, Mapping | tuple | spaces.Tuple):
        return {name: tree}
    keys = sorted(tree, key=str) if isinstance(tree, Mapping) else range(len(tree))
    return {path: leaf for key in keys for path, leaf in leaves(tree[key], f"{name}.{key}").items()}


def as_space(tree: Obs) -> spaces.Space[Any]:
    """Return a tree of spaces as one space."""
    if isinstance(tree, dict):
        return spaces.Dict({key: as_space(part) for key, part in tree.items()})
    return spaces.Tuple(map(as_space, tree)) if isinstance(tree, tuple) else tree


def require_supported(space: spaces.Space[Any]) -> None:
    """Refuse a space that has no leaves, or one that a tensor of fixed shape cannot hold."""
    for name, leaf in (leaves(space) or {"obs": space}).items():
        if not isinstance(leaf, _LEAF_SPACES):
            raise ValueError(
                f"{name} has the space {type(leaf).__name__}, which is not supported. Use Gymnasium's Box, Discrete, "
                "MultiDiscrete and MultiBinary, alone or in Dict and Tuple. FilterObservation can drop a key."
            )


def own_dtype(space: spaces.Space[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, space.dtype)).dtype


def tensor_dtype(space: spaces.Space[Any]) -> torch.dtype:
    """Return the dtype of a leaf's tensors: the space's own, except that wide unsigned integers become signed."""
    return _WIDER.get(own_dtype(space), own_dtype(space))


def zeros(space: spaces.Space[Any], *batch: int, device: torch.device) -> Obs:
    return map_obs(lambda leaf: torch.zeros((*batch, *leaf.shape), dtype=tensor_dtype(leaf), device=device), space)


def image_axes(shape: tuple[int, ...], *, stacked: bool) -> tuple[int, int] | None:
    """Return the axes of height and width in one env's observation, or None if it is not an image.

    Every other axis counts as channels. `stacked` says that the first is a stack of frames.
    """
    axes = list(range(stacked, len(shape)))
    for axis in reversed(axes.copy()):
        if len(axes) > 3 and shape[axis] == 1:
            axes.remove(axis)
    if len(axes) == 4:  # The env has stacked colour frames itself.
        del axes[0]
    if len(axes) == 3:
        first, middle, last = (shape[axis] for axis in axes)
        channels_last = first == middle or (middle != last and last <= first)
        return (axes[0], axes[1]) if channels_last else (axes[1], axes[2])
    is_image = len(axes) == 2 and min(shape[axis] for axis in axes) >= _SHORTEST_SIDE
    return (axes[0], axes[1]) if is_image else None

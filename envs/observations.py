"""Observations as trees: a tensor, or dicts and tuples of trees. The same functions walk the tree of a space."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
            usable = ",".join(_supported_keys(space))
            remedy = f" To keep only the other keys, add 'env.obs_keys=[{usable}]'." if usable else ""
            raise ValueError(
                f"{name} has the space {type(leaf).__name__}, which is not supported. Use Box, Discrete, "
                f"MultiDiscrete and MultiBinary, alone or in Dict and Tuple.{remedy}"
            )


def with_keys(space: spaces.Space[Any], keys: Sequence[str]) -> spaces.Dict:
    """Return the part of a Dict that `keys` name. A nested one is dotted."""
    known = list(_keys(space))
    if not keys or isinstance(keys, str) or not set(keys) <= set(known):
        choices = f"some of {known}" if known else "null, since the observation is no Dict"
        raise ValueError(f"obs_keys={keys} is not valid: it must be {choices}.")

    def kept(tree: Any, prefix: str) -> spaces.Dict:
        parts = {}
        for name, part in tree.items():
            if (path := f"{prefix}{name}") in keys:
                parts[name] = part
            elif isinstance(part, Mapping) and any(key.startswith(f"{path}.") for key in keys):
                parts[name] = kept(part, f"{path}.")
        return spaces.Dict(parts)

    return kept(space, "")


def _keys(space: Any) -> Iterator[str]:
    if not isinstance(space, Mapping):
        return
    for name, part in space.items():
        yield from (str(name), *(f"{name}.{key}" for key in _keys(part)))


def _supported_keys(space: Any) -> Iterator[str]:
    if not isinstance(space, Mapping):
        return
    for name, part in space.items():
        if all(isinstance(leaf, _LEAF_SPACES) for leaf in leaves(part).values()):
            yield str(name)
        else:
            yield from (f"{name}.{key}" for key in _supported_keys(part))


def own_dtype(space: spaces.Space[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, space.dtype)).dtype


def tensor_dtype(space: spaces.Space[Any]) -> torch.dtype:
    """Return the dtype of a leaf's tensors: the space's own, except that wide unsigned integers become signed."""
    return _WIDER.get(own_dtype(space), own_dtype(space))


def array_dtype(space: spaces.Space[Any]) -> np.dtype[Any]:
    """Return `tensor_dtype` as NumPy's."""
    return torch.empty(0, dtype=tensor_dtype(space), device="cpu").numpy().dtype


def squeezed(shape: Sequence[int]) -> list[int]:
    """Return a shape without its axes of size 1."""
    return [size for size in shape if size != 1]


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

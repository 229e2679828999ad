"""From an env's own observations to those that a network was trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from torch import Tensor

from envs.bridge._base import ALL, Columns
from envs.observations import Obs, leaves, map_obs
from envs.wrappers import LeafTransform, stacked_space

_CPU = torch.device("cpu")


class Preprocessing:
    """Repeats on the CPU what stood between an env and its network in training.

    space: of the env's own observations. frame_stack: the frames that they hold, if the env stacks them itself.
    moments: the mean and the deviation of `NormalizeObservation`.
    transforms: the options of each `Transform`. added_stack: the size of a `FrameStack`.
    wrappers: the names of those that the observations must already have passed through, for messages.
    """

    def __init__(
        self,
        space: Space[Any],
        *,
        frame_stack: int | None = None,
        moments: tuple[Tensor, Tensor] | None = None,
        transforms: Sequence[Mapping[str, Any]] = (),
        added_stack: int | None = None,
        wrappers: Sequence[str] = (),
    ) -> None:
        self.space, self.added_stack, self._moments, self.wrappers = space, added_stack, moments, wrappers
        self.has_work = bool(moments or transforms or added_stack)
        self.stacks: Obs = None  # Of the envs being played.
        self._ended: Tensor | None = None
        # All else changes each frame by itself, so the stack can come first. That leaves `apply` a pure function.
        self.stacked_space = stacked_space(space, added_stack) if added_stack else space
        self._changes = []
        before = self.stacked_space
        for options in transforms:
            self._changes.append(change := LeafTransform(before, frame_stack or added_stack, **options))
            before = change.space

    def to_batch(self, obs: Any) -> tuple[Obs, bool]:
        """Return one observation or a batch of them as a batch of tensors, and whether it was one."""
        try:
            counts = map_obs(lambda leaf, x: len(x) if np.ndim(x) > len(leaf.shape) else 0, self.space, obs)
            count = max(leaves(counts).values())
            columns = Columns(self.space, count or 1, _CPU)
            columns.put(ALL if count else 0, obs)
        except (LookupError, TypeError, ValueError) as error:
            shapes = {name: leaf.shape for name, leaf in leaves(self.space).items()}
            wrapped = f" The env had the wrappers {', '.join(self.wrappers)}." if self.wrappers else ""
            raise ValueError(
                f"The policy takes one observation of the shapes {shapes}, or a batch with a leading axis on each."
                f"{wrapped} The cause: {error}"
            ) from error
        return columns.take(), not count

    def stacked(self, frames: Obs, *, keep: bool) -> Obs:
        """Return `frames` behind the earlier ones of their episodes. keep: whether they count as played."""
        if (size := self.added_stack) is None:
            return frames

        def push(frame: Tensor, stack: Tensor | None = None) -> Tensor:
            repeated = frame.unsqueeze(1).repeat_interleave(size, dim=1)
            if stack is None:
                return repeated
            if len(stack) != len(frame):
                raise ValueError(f"The policy remembers {len(stack)} envs, not {len(frame)}. Call policy.forget().")
            pushed = torch.cat([stack[:, 1:], repeated[:, -1:]], dim=1)
            if self._ended is not None:
                pushed[self._ended] = repeated[self._ended]
            return pushed

        stacks = map_obs(push, frames) if self.stacks is None else map_obs(push, frames, self.stacks)
        if keep:
            self.stacks, self._ended = stacks, None
        return stacks

    def forget(self, ended: Tensor | None) -> None:
        """Begin new stacks in the envs whose episodes have `ended`, bool [B], or else in all."""
        if ended is None:
            self.stacks, self._ended = None, None
        elif self.stacks is not None:
            self._ended = ended.cpu().clone() if self._ended is None else self._ended | ended.cpu()

    def apply(self, obs: Obs) -> Obs:
        """Return the network's input for a batch of `stacked_space`."""
        if self._moments:
            mean, deviation = self._moments
            obs = (obs - mean) / deviation
        for change in self._changes:
            obs = change(obs)
        return obs

"""Reads a Minari dataset's episodes in the form in which an agent stores them, and refuses those that do not fit."""

import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple
from torch import Tensor

from envs.actions import Choices
from envs.bridge.worker.masks import mask_among
from envs.observations import array_dtype, as_space, leaves, map_obs, squeezed
from rl.errors import UserError
from rl.storage.spaces import Spaces

_log = logging.getLogger(__name__)


class Episode(NamedTuple):
    """T steps, on the CPU."""

    # By the leaf's path, [H + T + 1, ...]. The first H frames are the older ones of the first observation's stack.
    frames: dict[str, Tensor]
    action: Tensor  # int64 [T].
    reward: Tensor  # float32 [T], as the env gave it.
    terminal: Tensor  # bool [T].
    life_lost: Tensor | None  # bool [T].
    mask: Tensor | None  # bool [T + 1, A].


def frame_space(spaces: Spaces) -> Space[Any]:
    """Return the space of one frame of an env's stack, or of its observation if it has no stack."""

    def newest(stack: Any) -> Space[Any]:
        if isinstance(stack, Box):
            return Box(stack.low[-1, ...], stack.high[-1, ...], dtype=stack.dtype)
        return stack[-1]

    return spaces.obs if spaces.frame_stack is None else as_space(map_obs(newest, spaces.obs))


class EpisodeReader:
    """Reads a `MinariDataset` for an agent with `spaces`. `checksum` covers all that it has read."""

    def __init__(self, dataset: Any, spaces: Spaces) -> None:
        from minari.dataset.minari_storage import is_image_space  # Here, since Minari is an extra.

        assert spaces.actions is not None
        self._storage, self._spaces, self._stack = dataset.storage, spaces, spaces.frame_stack or 1
        self.checksum = 0
        try:
            self._actions = Choices(dataset.action_space)
        except ValueError as error:
            raise UserError(f"Its actions are {dataset.action_space}, and the agents need discrete ones.") from error
        if self._actions.sizes != spaces.actions.sizes:
            raise UserError(
                f"Its actions are {dataset.action_space}, and the env's are {spaces.actions.space}. "
                "Name the env that it was made with. For all 18 Atari actions, set env.full_action_space=true."
            )
        self._frames, theirs = leaves(frame_space(spaces)), leaves(dataset.observation_space)
        self._stack_axes = {name: self._stack_axis(name, theirs.get(name)) for name in self._frames}
        if self._storage.jpeg_encoding and any(is_image_space(theirs[name]) for name in self._frames):
            _log.warning("The dataset's frames are JPEG, so they differ a little from those of evaluation.")
        # Whole stacks bring frames from before their episode's first step.
        self.history = self._stack - 1 if any(axis is not None for axis in self._stack_axes.values()) else 0
        self.lengths = [int(each["total_steps"]) for each in self._storage.get_episode_metadata(range(len(dataset)))]

    def read(self, numbers: Sequence[int]) -> Iterator[Episode]:
        for number, stored in zip(numbers, self._storage.get_episodes(numbers), strict=True):
            try:
                episode = self._episode(stored, self.lengths[number])
            except UserError as error:
                raise UserError(f"Episode {number} {error}") from error
            for column in (*episode.frames.values(), *episode[1:]):
                if column is not None:
                    self.checksum = zlib.crc32(column.contiguous().numpy().data, self.checksum)
            yield episode

    def _stack_axis(self, name: str, theirs: Any) -> int | None:
        """Return the axis along which a leaf of the dataset stacks its frames, or None if it has single ones."""
        ours = self._frames[name]
        if theirs is not None and theirs.shape is not None and _kind(theirs) == _kind(ours):
            shape = tuple(theirs.shape)
            if squeezed(shape) == squeezed(ours.shape):
                return None
            for axis in (0, len(shape) - 1) if shape else ():
                if shape[axis] == self._stack and squeezed(shape[:axis] + shape[axis + 1 :]) == squeezed(ours.shape):
                    return axis
        stack = f", alone or in stacks of {self._stack}" if self._stack > 1 else ""
        raise UserError(
            f"Its {name} is {_describe(theirs)}, and the env's is {_describe(ours)}{stack}. Name the env that it was "
            "made with, and its settings, such as env.frame_stack, env.color_mode and env.rescale."
        )

    def _episode(self, stored: dict[str, Any], steps: int) -> Episode:
        obs, infos = leaves(stored["observations"]), stored["infos"] or {}
        actions = _in_order(self._actions.space, stored["actions"])
        outcomes = [np.asarray(stored[key]) for key in ("rewards", "terminations", "truncations")]
        lengths = {len(each) for each in (*actions, *outcomes)} | {len(obs[name]) - 1 for name in self._frames}
        if lengths != {steps}:
            raise UserError(f"lacks the {steps} actions and rewards and {steps + 1} observations that it should have.")
        reward, terminal = torch.tensor(outcomes[0]).float().view(steps), torch.tensor(outcomes[1]).bool().view(steps)
        if not reward.isfinite().all():
            raise UserError("has a reward that is not finite. Leave that episode out.")
        mask = self._mask(mask_among(infos, stored["observations"]), steps) if self._spaces.masked else None
        if mask is not None:  # Nothing is bootstrapped from a state whose allowed actions are not known.
            is_unknown = ~mask.any(dim=1)
            terminal, mask = terminal | is_unknown[1:], mask | is_unknown.unsqueeze(1)
        action = self._action(actions, steps)
        if mask is not None and not mask[:-1].gather(1, action.unsqueeze(1)).all():
            raise UserError("has an action that its mask forbids. Set agent.action_masks=false.")
        frames = {name: self._frames_of(name, np.asarray(obs[name])) for name in self._frames}
        return Episode(frames, action, reward, terminal, _lives_lost(infos, steps), mask)

    def _frames_of(self, name: str, obs: np.ndarray) -> Tensor:
        ours, axis = self._frames[name], self._stack_axes[name]
        if axis is not None:
            stacks = np.moveaxis(obs, axis + 1, 1)
            if not np.array_equal(stacks[1:, :-1], stacks[:-1, 1:]):
                raise UserError(f"has stacks in {name} that do not move on by one frame a step, with the newest last.")
            obs = np.concatenate([stacks[0, :-1], stacks[:, -1]])
        elif self.history:
            obs = np.concatenate([obs[:1].repeat(self.history, axis=0), obs])
        frames = obs.astype(array_dtype(ours), order="C")
        if frames.dtype.kind == "f" and not np.isfinite(frames).all():
            raise UserError(f"has a value in {name} that is not finite. Leave that episode out.")
        if frames.dtype.kind != "f" and frames.dtype != obs.dtype and not np.array_equal(frames, obs):
            raise UserError(f"has values in {name} that the env's {ours.dtype} cannot hold.")
        return torch.from_numpy(frames).view(-1, *ours.shape)

    def _action(self, values: list[Any], steps: int) -> Tensor:
        """Return the indices of actions, whose values count from the start of the dataset's own space."""
        actions = self._actions
        first = _in_order(actions.space, actions.values_of(torch.zeros(1, len(actions.sizes), dtype=torch.int64)))
        columns = [np.concatenate([np.reshape(x, (len(x), -1)) for x in each], axis=1) for each in (values, first)]
        choices = columns[0].astype(np.float64) - columns[1]
        is_known = (choices >= 0) & (choices < actions.sizes) & (choices % 1 == 0)
        if choices.shape != (steps, len(actions.sizes)) or not is_known.all():
            raise UserError(f"has an action outside its space, {actions.space}.")
        return actions.index_of(torch.from_numpy(choices).long())

    def _mask(self, found: Any, steps: int) -> Tensor:
        spaces = self._spaces
        shape = steps + 1, spaces.mask_width(is_separate=spaces.env_takes_choices)
        if np.shape(found) != shape:
            raise UserError(
                f"has no action_mask of shape {list(shape)} in its infos, and the env has masks. "
                "Set agent.action_masks=false."
            )
        return spaces.mask_for_agent(torch.tensor(found), is_separate=spaces.env_takes_choices)


def _lives_lost(infos: dict[str, Any], steps: int) -> Tensor | None:
    """Read our own `life_lost`, or else ALE's `lives`."""
    if np.shape(infos.get("life_lost", ())) == (steps + 1,):
        return torch.tensor(infos["life_lost"][1:]).bool()
    if np.shape(lives := infos.get("lives", ())) == (steps + 1,):
        return torch.tensor(lives[1:] < lives[:-1])
    return None


def _in_order(space: Space[Any], values: Any) -> list[Any]:
    """Return the leaves of actions as arrays, in the order of their space."""
    if not isinstance(space, Dict | Tuple):
        return [np.asarray(values)]
    keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
    return [leaf for key in keys for leaf in _in_order(space[key], values[key])]


def _kind(leaf: Any) -> Any:
    """Return what two leaves must share to mean the same: their categories, or whether they are floats."""
    if isinstance(leaf, Discrete | MultiDiscrete):
        return set(np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec)), set(np.ravel(leaf.start))
    return leaf.dtype.kind == "f"


def _describe(leaf: Any) -> str:
    if leaf is None:
        return "absent"
    return f"{leaf.dtype} {list(leaf.shape)}" if isinstance(leaf, Box) or math.prod(leaf.shape or ()) > 8 else str(leaf)

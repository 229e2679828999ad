"""Wrappers of a `DeviceEnv`. Each is one itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch
from gymnasium.spaces import Box, MultiDiscrete, Space
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import Tensor

from envs.observations import Obs, as_space, image_axes, leaves, map_obs, tensor_dtype, zeros
from envs.protocol import DeviceEnv, Step, envs_to_reset

__all__ = ["ClipReward", "FrameStack", "LifeLossTerminates", "ToDevice", "Transform", "Wrapper"]

_MOST_FRAMES, _LONGEST_SIDE = 1000, 4096
_NO_SNAPSHOTS = "A snapshot would lack the frames of FrameStack. Use state_dict and load_state_dict."


class Wrapper(VectorWrapper, DeviceEnv):  # type: ignore[misc]
    """The base of a wrapper that stays on the device: override `step` or `reset`, and use `self.env`.

    It passes on `ram`, `sample_actions`, `snapshot`, `restore`, `to`, `call`, `get_attr` and `set_attr`, where the
    inner env has them. One that keeps state must add it to `state_dict` and `load_state_dict`.
    """

    env: DeviceEnv
    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, env: DeviceEnv) -> None:
        super().__init__(env)
        self.device, self.frame_stack = env.device, env.frame_stack
        self.capturable, self.truncation_gap = env.capturable, env.truncation_gap
        self.tasks = env.tasks

    @property
    def ram(self) -> Tensor:
        return self._inner.ram

    def sample_actions(self, generator: torch.Generator | None = None) -> Tensor:
        return self._inner.sample_actions(generator)

    def snapshot(self, indices: Any = None) -> dict[str, Tensor]:
        return self._inner.snapshot(indices)

    def restore(self, snapshot: Mapping[str, Tensor], indices: Any = None) -> Obs:
        return self._inner.restore(snapshot, indices)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return self._inner.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self._inner.get_attr(name)

    def set_attr(self, name: str, values: Any) -> None:
        self._inner.set_attr(name, values)

    def to(self, device: torch.device | str) -> Self:
        self.device = self._inner.to(device).device
        self._move_state()
        return self

    def state_dict(self) -> dict[str, Any]:
        return self.env.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state)

    def raise_if_faulted(self) -> None:
        self.env.raise_if_faulted()

    @property
    def _inner(self) -> Any:
        """`env`, untyped, for the members that `DeviceEnv` does not promise."""
        return self.env

    def _move_state(self) -> None:
        """Move the wrapper's own tensors to `device`."""

    def _set_observation_space(self, tree: Obs) -> None:
        self.single_observation_space = as_space(tree)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)


class LifeLossTerminates(Wrapper):
    """Report a lost life as `terminated`. The game continues; `info["game_over"]` says when it has really ended.

    This is for loops of your own. The trainer has `agent.terminal_on_life_loss`.
    """

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(actions, *others)
        info = {"game_over": terminated, **info}
        if "_final_obs" in info:
            info["_final_obs"] = info["_final_obs"] | info["life_lost"]
        return Step(obs, reward, terminated | info["life_lost"], truncated, info)


class ClipReward(Wrapper):
    """Limit each step's reward to [-1, 1]. `info["raw_reward"]` has it as it was."""

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        step = Step(*self.env.step(actions, *others))
        return step._replace(reward=step.reward.clamp(-1, 1), info={"raw_reward": step.reward, **step.info})


class FrameStack(Wrapper):
    """Give every leaf a new axis 1 of its last `size` values. A replay then stores each of them once."""

    def __init__(self, env: DeviceEnv, size: int) -> None:
        super().__init__(env)
        if env.frame_stack is not None or not 1 <= size <= _MOST_FRAMES:
            raise ValueError(f"Cannot stack {size} frames: that takes 1 to {_MOST_FRAMES}, and an unstacked env.")
        self.frame_stack = size
        self._set_observation_space(stacked_space(env.single_observation_space, size))
        self._stacks = zeros(self.single_observation_space, self.num_envs, device=self.device)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        begins = envs_to_reset(options, self.num_envs, self.device)
        obs, info = self.env.reset(seed=seed, options=options)
        return self._restack(self._stacks, obs, begins), info

    def step(self, actions: Tensor) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        begins = terminated | truncated | ~info["valid"] if "valid" in info else terminated | truncated

        def pushed(stack: Tensor, frame: Tensor) -> Tensor:
            return torch.cat([stack[:, 1:], frame.unsqueeze(1)], dim=1)

        if "final_obs" in info:
            info = {**info, "final_obs": map_obs(pushed, self._stacks, info["final_obs"])}
        return Step(self._restack(map_obs(pushed, self._stacks, obs), obs, begins), reward, terminated, truncated, info)

    def state_dict(self) -> dict[str, Any]:
        state = self.env.state_dict()
        return state and {"env": state, "stacks": map_obs(torch.clone, self._stacks)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        map_obs(Tensor.copy_, self._stacks, state["stacks"])

    def snapshot(self, indices: Any = None) -> NoReturn:
        raise ValueError(_NO_SNAPSHOTS)

    def restore(self, snapshot: Mapping[str, Tensor], indices: Any = None) -> NoReturn:
        raise ValueError(_NO_SNAPSHOTS)

    def _move_state(self) -> None:
        self._stacks = map_obs(lambda stack: stack.to(self.device), self._stacks)

    def _restack(self, stacks: Obs, obs: Obs, begins: Tensor) -> Obs:
        """Keep and return `stacks`, with `obs` repeated where an episode begins."""

        def restack(kept: Tensor, stack: Tensor, frame: Tensor) -> Tensor:
            result = frame.unsqueeze(1).where(begins.view(-1, *[1] * frame.ndim), stack)
            kept.copy_(result)
            return result

        return map_obs(restack, self._stacks, stacks, obs)


def stacked_space(space: Space[Any], size: int) -> Space[Any]:
    """Return the space of `size` observations, along a new first axis of each leaf."""

    def stacked(leaf: Space[Any]) -> Space[Any]:
        if not isinstance(leaf, MultiDiscrete):
            return batch_space(leaf, size)
        # Gymnasium would make it a Box, whose values no longer read as categories.
        sizes, starts = (np.stack([array] * size) for array in (leaf.nvec, leaf.start))
        return MultiDiscrete(sizes, leaf.dtype, start=starts)

    return as_space(map_obs(stacked, space))


class Transform(Wrapper):
    """Change one Box of the observation, on the device. The steps apply in this order, and axes count within one env.

    If the env stacks its frames, each frame is changed by itself, and axes count within one frame.

    key: the Box's path in a Dict or Tuple, such as "image" or "cameras.0".
    squeeze: drop every axis of size 1.
    permute: the new order of the axes.
    resize: the new height and width, by area averaging. The dtype stays.
    mean, std: subtract and divide, which gives float32. Each is a number, or nested lists that broadcast.
    """

    def __init__(
        self,
        env: DeviceEnv,
        key: str | int | None = None,
        *,
        squeeze: bool = False,
        permute: Sequence[int] | None = None,
        resize: Sequence[int] | None = None,
        mean: Any = None,
        std: Any = None,
    ) -> None:
        super().__init__(env)
        options = {"squeeze": squeeze, "permute": permute, "resize": resize, "mean": mean, "std": std}
        self.change = LeafTransform(env.single_observation_space, self.frame_stack, key=key, **options)
        self._move_state()
        self._set_observation_space(self.change.space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self.change(obs), info

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        return _changing_observations(Step(*self.env.step(actions, *others)), self.change)

    def restore(self, snapshot: Mapping[str, Tensor], indices: Any = None) -> Obs:
        return self.change(super().restore(snapshot, indices))

    def _move_state(self) -> None:
        self.change.move_to(self.device)


class LeafTransform:
    """What `Transform` does to a batch of observations of `space`, as a function. Its own `space` is of the result."""

    def __init__(
        self,
        space: Obs,
        frame_stack: int | None,
        *,
        key: Any,
        squeeze: bool,
        permute: Any,
        resize: Any,
        mean: Any,
        std: Any,
    ) -> None:
        self._is_stacked = frame_stack is not None
        spaces, name = leaves(space), "obs" if key is None else f"obs.{key}"
        if not isinstance(own := spaces.get(name), Box):
            boxes = [path.partition(".")[2] or None for path, leaf in spaces.items() if isinstance(leaf, Box)]
            raise ValueError(f"key={key} names no Box of the observation. Choose from: {boxes}.")
        if resize is not None and not (np.shape(resize) == (2,) and all(1 <= side <= _LONGEST_SIDE for side in resize)):
            raise ValueError(f"resize={resize} must be a height and a width, each from 1 to {_LONGEST_SIDE}.")
        self._squeeze, self._permute, self._resize = squeeze, permute, resize
        self._scaled = mean is not None or std is not None
        self._mean = torch.tensor(0 if mean is None else mean, dtype=torch.float32)
        self._std = torch.tensor(1 if std is None else std, dtype=torch.float32)
        if not (self._std > 0).all():
            raise ValueError(f"std={std} must be more than 0.")
        try:
            # Every step is monotonic, so the bounds go through it as observations do.
            bounds = torch.from_numpy(np.stack([own.low, own.high])).to(tensor_dtype(own))
            low, high = self._apply(bounds).numpy()
        except (RuntimeError, IndexError, TypeError) as error:
            raise ValueError(f"The transform does not fit {name}, of shape {own.shape}: {error}") from error
        self._name, box = name, Box(low, high, dtype=low.dtype)
        self.space = as_space(self._map_leaf(lambda _: box, space))
        given = {"key": key, "squeeze": squeeze, "permute": permute, "resize": resize, "mean": mean, "std": std}
        self.options = {name: np.asarray(value).tolist() for name, value in given.items()}  # As plain values.

    def __call__(self, obs: Obs) -> Obs:
        return self._map_leaf(self._apply, obs)

    def move_to(self, device: torch.device) -> None:
        self._mean, self._std = self._mean.to(device), self._std.to(device)

    def _map_leaf(self, function: Callable[[Any], Any], tree: Obs) -> Obs:
        names = iter(leaves(tree))
        return map_obs(lambda leaf: function(leaf) if next(names) == self._name else leaf, tree)

    def _apply(self, x: Tensor) -> Tensor:
        if not self._is_stacked:
            return self._apply_to_frames(x)
        return self._apply_to_frames(x.flatten(0, 1)).unflatten(0, x.shape[:2])

    def _apply_to_frames(self, x: Tensor) -> Tensor:
        if self._squeeze:
            x = x.squeeze(tuple(range(1, x.ndim)))
        if self._permute is not None:
            x = x.permute(0, *(axis + (axis >= 0) for axis in self._permute))
        if self._resize is not None:
            if (axes := image_axes(x.shape[1:], stacked=False)) is None:
                raise IndexError("only an image can be resized")
            places = tuple(axis + 1 for axis in axes)
            planes = x.movedim(places, (-2, -1))
            small = torch.nn.functional.adaptive_avg_pool2d(planes.flatten(0, -3).float(), list(self._resize))  # type: ignore[arg-type]
            small = small if x.is_floating_point() else small.round()
            x = small.to(x.dtype).unflatten(0, planes.shape[:-2]).movedim((-2, -1), places)
        return (x.float() - self._mean) / self._std if self._scaled else x


class ToDevice(Wrapper):
    """Feed a learner on `device` from an env on another, such as the CPU emulator. Only the actions travel back."""

    def __init__(self, env: DeviceEnv, device: torch.device | str) -> None:
        super().__init__(env)
        self.capturable = False
        self.to(device)

    @property
    def ram(self) -> Tensor:
        return self._move(super().ram)

    def sample_actions(self, generator: torch.Generator | None = None) -> Tensor:
        """`generator` is on the device of the inner env."""
        return self._move(super().sample_actions(generator))

    def restore(self, snapshot: Mapping[str, Tensor], indices: Any = None) -> Obs:
        return map_obs(self._move, super().restore(snapshot, indices))

    def to(self, device: torch.device | str) -> Self:
        """Feed another device from now on. The inner env stays where it is."""
        self.device = torch.empty(0, device=device).device
        return self

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        return map_obs(self._move, self.env.reset(seed=seed, options=options))

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        # This copy blocks: the env must not read the actions before they have arrived.
        obs, reward, terminated, truncated, info = self.env.step(*(x.to(self.env.device) for x in (actions, *others)))
        # Final observations travel only for a truncation, so the mask of every ending would promise too much.
        info = {name: value for name, value in info.items() if name != "_final_obs"}
        if "final_obs" in info and truncated.is_cpu and not truncated.any():
            info = {**info, "final_obs": obs}
        step = _changing_observations(Step(obs, reward, terminated, truncated, info), lambda x: map_obs(self._move, x))
        return Step(*map_obs(self._move, step))

    def _move(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor):  # A bridged env's info may hold text.
            return tensor
        if tensor.is_cpu and self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _changing_observations(step: Step, change: Callable[[Obs], Obs]) -> Step:
    obs, info = change(step.obs), step.info
    if "final_obs" in info:
        info = {**info, "final_obs": obs if info["final_obs"] is step.obs else change(info["final_obs"])}
    return step._replace(obs=obs, info=info)

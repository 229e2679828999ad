"""Check a `DeviceEnv` against its contract."""

import io
import pickle
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from envs.actions import Choices, require_counted
from envs.device.trace import Trace
from envs.observations import leaves, map_obs, require_supported, zeros
from envs.protocol import DeviceEnv

__all__ = ["ContractError", "check_env"]


class ContractError(AssertionError):
    """An env breaks the contract. The message lists each way."""


def check_env(env: DeviceEnv, *, steps: int = 200) -> None:
    """Play `steps` of random actions a few times, and raise `ContractError` if anything is wrong.

    What happens at an episode's end is checked only if one ends within `steps`.
    """
    check = _Check(env, steps)
    # Each stage relies on what those before it found to be right.
    for stage in (check.attributes, check.formats, check.behaviour):
        if problems := list(dict.fromkeys(stage())):
            raise ContractError(f"{type(env).__name__} breaks the contract:" + "".join(f"\n- {p}" for p in problems))


class _Check:
    """The stages of `check_env`. Each yields a message for each fault that it finds."""

    def __init__(self, env: DeviceEnv, steps: int) -> None:
        self._env, self._steps = env, steps

    def attributes(self) -> Iterator[str]:
        env = self._env
        if not isinstance(env, DeviceEnv):
            yield "It must subclass envs.protocol.DeviceEnv. Any other env goes through envs.bridge.from_gymnasium."
            return
        names = ("num_envs", "device", "single_observation_space", "single_action_space")
        if missing := [name for name in names if not hasattr(env, name)]:
            yield f"It must set {', '.join(missing)}."
            return
        if env.device != (device := torch.empty(0, device=env.device).device):
            yield f"device must be {device!r}, as its tensors give it, not {env.device!r}."
        try:
            require_counted(env.single_action_space)
        except ValueError as error:
            yield str(error)
        try:
            require_supported(env.single_observation_space)
        except ValueError as error:
            yield str(error)

    def formats(self) -> Iterator[str]:
        env = self._env
        obs = zeros(env.single_observation_space, env.num_envs, device=env.device)
        number = torch.zeros(env.num_envs, device=env.device)
        result = env.reset(seed=0)
        if not isinstance(result, tuple) or len(result) != 2:
            yield "reset must return (obs, info)."
            return
        yield from _unlike("reset's obs", result[0], obs)
        keys = set()
        mask = torch.zeros(env.num_envs, sum(Choices(env.single_action_space).sizes), device=env.device).bool()
        for actions in self._actions():
            step = env.step(actions)
            if not isinstance(step, tuple) or len(step) != 5 or not isinstance(step[4], dict):
                yield "step must return (obs, reward, terminated, truncated, info), with a dict as info."
                return
            found = dict(zip(("obs", "reward", "terminated", "truncated"), step, strict=False)) | step[4]
            expected = {"obs": obs, "final_obs": obs, "reward": number, "action_mask": mask, "final_action_mask": mask}
            expected |= dict.fromkeys(("terminated", "truncated", "valid", "life_lost"), number.bool())
            for name in found.keys() & expected.keys():
                yield from _unlike(name, found[name], expected[name])
            for name, value in leaves(step[4], "info").items():
                if env.capturable and not isinstance(value, Tensor):
                    yield f"{name} is a {type(value).__name__}. All of info must be tensors."
            if ("action_mask" in step[4]) != ("action_mask" in result[1]):
                yield "action_mask must be in the info of both reset and step."
            keys.add(frozenset(step[4]))
        if len(keys) > 1 and env.capturable:
            yield "info must have the same keys on every step."

    def behaviour(self) -> Iterator[str]:
        env, random_state = self._env, self._global_random_state()
        kept, copies = self._play(seed=0)
        if not _same(kept, copies):
            yield "A later step alters tensors that were returned. Return copies of the state."
        if not _same(random_state, self._global_random_state()):
            yield "It uses torch's global generator, so evaluating would change training. Keep random state of its own."
        elif not _same(copies, self._play(seed=0)[1]):
            yield "Two resets with one seed, and the same actions, give different results."
        if not all(tensor.isfinite().all() for step in copies[1:] for tensor in leaves(step[:2]).values()):
            yield "An observation or a reward is not finite."
        yield from self._episodes(copies)
        yield from self._saving()
        if env.capturable:
            yield from self._capture()

    def _episodes(self, played: tuple[Any, ...]) -> Iterator[str]:
        env, first, steps = self._env, played[0], played[1:]
        ended = torch.stack([step[2] | step[3] for step in steps])
        if (ended[len(steps) * 3 // 4 :].all(dim=0) & ~ended[:2].all(dim=0)).any():
            yield "An env reports the end of its episode for ever. It must start a new one in the step that ends it."
        for truncations in torch.stack([step[3] for step in steps], dim=1):
            if (truncations.nonzero().flatten().diff() < env.truncation_gap).any():
                yield f"Truncations come closer together than truncation_gap={env.truncation_gap} promises."
        if env.frame_stack is None:
            return
        for (obs, *_, info), begins in zip(steps, ended, strict=True):
            begins = begins | ~info["valid"] if "valid" in info else begins
            for before, now in zip(leaves(first).values(), leaves(obs).values(), strict=True):
                shifted = torch.equal(now[~begins, :-1], before[~begins, 1:])
                if now.shape[1] != env.frame_stack or not shifted or (now[begins] != now[begins, -1:]).any():
                    yield "Axis 1 must hold frame_stack frames, newest last, and a new episode repeat its first."
            first = obs

    def _saving(self) -> Iterator[str]:
        if not (state := self._env.state_dict()):
            return
        file = io.BytesIO()
        torch.save(state, file)
        file.seek(0)
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            yield "state_dict may hold only tensors and plain values."
            return
        _, expected = self._play(seed=None)
        if not _same(state, saved):
            yield "state_dict must return copies: later steps alter what it gave."
        self._env.load_state_dict(saved)
        if not _same(expected, self._play(seed=None)[1]):
            yield "Play differs after load_state_dict. state_dict must hold all that decides the future."

    def _capture(self) -> Iterator[str]:
        remedy = "Fix that, or set capturable = False."
        traces: list[Trace] = []
        held = self._actions()[0]
        for actions in self._actions():
            held.copy_(actions)
            with Trace() as trace:
                self._env.step(held)
            traces = [*traces[:1], trace]
            yield from (f"step {transfer}. {remedy}" for transfer in trace.transfers)
            if different := [a or b for a, b in zip_longest(traces[0].calls, trace.calls) if a != b]:
                yield (
                    f"Steps differ at {different[0][0]}, which a CUDA graph would freeze. Update state in place, and "
                    f"keep what changes in tensors. {remedy}"
                )
                return

    def _actions(self) -> Tensor:
        space: Any = self._env.single_action_space
        shape, generator = (self._steps, self._env.num_envs), torch.Generator().manual_seed(0)
        choices = [torch.randint(size, shape, generator=generator) for size in Choices(space).sizes]
        return torch.stack(choices, dim=2).view(*shape, *space.shape).to(self._env.device)

    def _play(self, *, seed: int | None) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the first observation, if there is a seed to reset with, and the steps: as given, and as copies."""
        kept = [] if seed is None else [self._env.reset(seed=seed)[0]]
        copies = [map_obs(torch.clone, obs) for obs in kept]
        for actions in self._actions():
            *results, info = self._env.step(actions)
            if not self._env.capturable:  # The info of an env on the host may hold anything, such as a time.
                info = {key: info[key] for key in info.keys() & {"final_obs", "valid", "life_lost", "action_mask"}}
            kept.append((*results, info))
            copies.append(map_obs(torch.clone, kept[-1]))
        return tuple(kept), tuple(copies)

    def _global_random_state(self) -> tuple[Tensor, ...]:
        device = self._env.device
        return torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])


def _unlike(name: str, found: Any, expected: Any) -> Iterator[str]:
    def describe(x: Any) -> str:
        return f"{x.dtype} {list(x.shape)} on {x.device}" if isinstance(x, Tensor) else f"a {type(x).__name__}"

    found, expected = leaves(found, name), leaves(expected, name)
    if found.keys() != expected.keys():
        yield f"{name} has the parts {list(found)}, but its space has {list(expected)}."
        return
    for path, value in found.items():
        if describe(value) != describe(expected[path]):
            yield f"{path} must be {describe(expected[path])}, not {describe(value)}."


def _same(first: Any, second: Any) -> bool:
    def equal(a: Any, b: Any) -> bool:
        return torch.equal(a.cpu().nan_to_num(), b.cpu().nan_to_num()) if isinstance(a, Tensor) else a == b

    return all(leaves(map_obs(equal, first, second)).values())

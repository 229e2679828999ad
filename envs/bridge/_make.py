"""`from_gymnasium`: make the user's envs, and choose the bridge that fits them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import torch

from envs.bridge._advice import advise
from envs.bridge._base import Bridge
from envs.bridge._carrying import read_wrappers
from envs.bridge._single import InProcess
from envs.bridge._vector import VectorBridge
from envs.bridge._workers import Workers
from envs.bridge._wrapper_facts import wrapper_facts
from envs.bridge._wrapping import wrap_batch
from envs.bridge.worker.factory import EnvFactory, Wrapper, is_batch
from envs.bridge.worker.layers import layers
from envs.protocol import DeviceEnv

_MOST_ENVS = {"sync": 2**14, "async": 2**10, "vector": 2**20}


def from_gymnasium(
    source: Any,
    num_envs: int = 1,
    device: torch.device | str = "cpu",
    *,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    vectorization: str = "sync",
    max_episode_steps: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_masks: bool = True,
) -> DeviceEnv:
    """Return `source` as a batch of envs whose results are tensors on `device`.

    source: an id or "module:Id"; a function that makes an env, or its "path/to/file.py:Name"; an env; or a vector
        env, which keeps its own size.
    kwargs: for the id or the function.
    wrappers: each a class, its dotted name, or a dict of `_target_` and keyword arguments.
    vectorization: "sync" steps the envs in this process and "async" each in its own. With "vector", the id's own
        vector env is used, or the function is called once, with `num_envs` (and `device`, if it has that parameter).
    max_episode_steps: for single envs. None keeps the env's `TimeLimit`, and without one is 27,000.
    obs_keys: the keys of a Dict observation to keep, after the wrappers. A nested one is dotted. None keeps all.
    action_masks: whether to give the env's masks, if it has any, as `info["action_mask"]`.
    """
    if vectorization not in ("sync", "async", "vector"):
        raise ValueError(f"vectorization={vectorization!r} is not known. Choose from: sync, async, vector.")
    if not 1 <= num_envs <= (most := _MOST_ENVS[vectorization]):
        raise ValueError(f"num_envs={num_envs} must be from 1 to {most:,} with vectorization={vectorization}.")
    is_made_batch = hasattr(source, "num_envs") and not callable(source)
    if isinstance(source, gymnasium.Env) and not is_made_batch and (num_envs, vectorization) != (1, "sync"):
        raise ValueError("An env that is already made can only run alone. Pass its id, or a function that makes one.")
    if kwargs and not isinstance(source, str) and not callable(source):
        raise ValueError(f"The kwargs {list(kwargs)} cannot apply to an env that is already made. Leave them out.")
    device = torch.empty(0, device=device).device
    factory = EnvFactory(source, kwargs or {}, wrappers, max_episode_steps, action_masks)
    batched = vectorization == "vector" or is_made_batch
    with ExitStack() as on_failure:
        first = factory.vector(num_envs, device) if batched else factory.single()
        on_failure.callback(first.close)
        if batched := batched or is_batch(first):
            first = wrap_batch(first, wrappers)
        advise(first, num_envs=num_envs, vectorization=vectorization)
        if batched:
            if max_episode_steps is not None:
                raise ValueError("max_episode_steps cannot apply to a vector env. Give it a limit through its kwargs.")
            native = isinstance(first, DeviceEnv)
            if native and obs_keys is not None:
                raise ValueError("obs_keys cannot apply to a DeviceEnv. Leave the keys out of its observation.")
            env = first if native else VectorBridge(first, device, obs_keys)
            if env.device != device:
                raise ValueError(f"The env is on {env.device}, not {device}. Pass it the device through its kwargs.")
        elif vectorization == "async":
            on_failure.close()
            env = Workers(first, factory, num_envs, device, obs_keys)
        else:
            others = []
            for _ in range(num_envs - 1):
                others.append(factory.single())
                on_failure.callback(others[-1].close)
            env = InProcess([first, *others], device, obs_keys, reads_masks=action_masks)
        on_failure.callback(env.close)
        read_wrappers(env)  # Refuses now a state that a checkpoint could not hold.
        on_failure.pop_all()
    if isinstance(env, Bridge):
        env.reads_masks, env.wrapper_facts = action_masks, wrapper_facts(first)
        arguments = getattr(first.unwrapped.spec, "kwargs", None) or kwargs
        env.made_with = {"layers": [*map(type, layers(first))], "kwargs": arguments, "wrappers": wrappers}
        env.made_with |= {"max_episode_steps": max_episode_steps, "obs_keys": obs_keys}
    return env

"""Make one Gymnasium env from a description. Workers import this file, so it does without torch."""

import copy
import importlib
import inspect
import pkgutil
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import PassiveEnvChecker, TimeLimit

# Without any limit, a policy that stands still would make an evaluation hang.
DEFAULT_STEP_LIMIT = 27_000
_DLPACK_CPU = 1

Wrapper = str | Mapping[str, Any] | Callable[[Any], Any]


def resolve(name: str) -> Any:
    """Import "package.module.Name" or "package.module:Name"."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import {name} ({error}). Write it as module.Name, with the module installed or in the current "
            "directory."
        ) from error


def accepts(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


@dataclass(frozen=True)
class Maker:
    source: Any  # An id, a factory or an env.
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Wrapper]
    max_episode_steps: int | None

    def single(self) -> Any:
        """Return one env. A factory may turn out to give a vector env."""
        if isinstance(self.source, str):
            own_limit = None if self.max_episode_steps is None else -1
            env = gymnasium.make(self._id(), max_episode_steps=own_limit, disable_env_checker=True, **self.kwargs)
        else:
            env = self.source(**self.kwargs) if callable(self.source) else self.source
        env = self._wrapped(env)
        if isinstance(env, VectorEnv):
            return env
        if not isinstance(env, gymnasium.Env):
            raise ValueError(f"{type(env).__name__} is not a Gymnasium env. A vector env needs vectorization=vector.")
        if self.max_episode_steps is not None or not any(isinstance(layer, TimeLimit) for layer in _layers(env)):
            env = TimeLimit(env, self.max_episode_steps or DEFAULT_STEP_LIMIT)
        switch_off_checks(env)
        return env

    def vector(self, num_envs: int, device: object) -> Any:
        if isinstance(self.source, str):
            return self._wrapped(gymnasium.make_vec(self._id(), num_envs, **self.kwargs))
        if not callable(self.source):
            return self._wrapped(self.source)
        place = {"device": device} if accepts(self.source, "device") else {}
        return self._wrapped(self.source(num_envs=num_envs, **{**place, **self.kwargs}))

    def in_worker(self) -> gymnasium.Env[Any, Any]:
        return _InWorker(self.single())

    def _id(self) -> str:
        if self.source.startswith("ALE/"):
            importlib.import_module("ale_py")  # Which registers its ids.
        return self.source

    def _wrapped(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            options = dict(wrapper) if isinstance(wrapper, Mapping) else {"_target_": wrapper}
            if (target := options.pop("_target_", None)) is None:
                raise ValueError(f"The wrapper {wrapper} has no _target_. Name its class with that key.")
            env = (resolve(target) if isinstance(target, str) else target)(env, **options)
        return env


def switch_off_checks(env: Any) -> None:
    """Keep Gymnasium's checker away from observations: it turns them into NumPy arrays."""
    for layer in _layers(env):
        if isinstance(layer, PassiveEnvChecker):
            vars(layer).update(checked_reset=True, checked_step=True, checked_data_reuse=True)
        for inner in vars(layer).get("envs", ()):
            switch_off_checks(inner)


def _layers(env: Any) -> list[Any]:
    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *_layers(env.env)] if is_wrapper else [env]


class _InWorker(gymnasium.ObservationWrapper):
    def reset(self, **arguments: Any) -> Any:
        # Ctrl-C reaches the whole process group, and the trainer needs its envs to finish the iteration.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return super().reset(**arguments)

    def observation(self, observation: Any) -> Any:
        _require_host(observation)
        # The worker keeps a final observation while it resets the env, which may reuse the arrays.
        return copy.deepcopy(observation)


def _require_host(obs: Any) -> None:
    if isinstance(obs, Mapping | tuple):
        for part in obs.values() if isinstance(obs, Mapping) else obs:
            _require_host(part)
    elif hasattr(obs, "__cuda_array_interface__") or (
        hasattr(obs, "__dlpack_device__") and obs.__dlpack_device__()[0] != _DLPACK_CPU
    ):
        raise ValueError("A device array could only leave a subprocess through the host. Use vectorization=sync.")

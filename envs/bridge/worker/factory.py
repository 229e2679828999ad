"""Make one Gymnasium env from a description. Workers import this file, so it does without torch."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from envs._names import accepts, resolve, split_file_name, target_and_options
from envs.bridge.worker import hints
from envs.bridge.worker.episode_info import InWorker
from envs.bridge.worker.layers import layers, switch_off_checks
from envs.bridge.worker.seeding import repeatable_entropy, seed_process

# Without any limit, a policy that stands still would make an evaluation hang.
DEFAULT_STEP_LIMIT = 27_000

Wrapper = str | Mapping[str, Any] | Callable[[Any], Any]


@dataclass(frozen=True)
class EnvFactory:
    given: Any  # An id, a factory, a factory's file and name, or an env.
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Wrapper]
    max_episode_steps: int | None
    reads_masks: bool = True

    @property
    def source(self) -> Any:
        """Each worker imports a factory's file itself: what is in it has no name that pickle could send."""
        return resolve(self.given) if isinstance(self.given, str) and split_file_name(self.given) else self.given

    def single(self) -> Any:
        """Return one env. A factory may turn out to give a vector env."""
        with repeatable_entropy():
            if isinstance(self.source, str):
                own = {"disable_env_checker": True} | ({"max_episode_steps": -1} if self.max_episode_steps else {})
                with self._explaining_id():
                    env = gymnasium.make(self.source, **{**own, **self.kwargs})
            else:
                env = self.source(**self.kwargs) if callable(self.source) else self.source
            env = wrapped(env, self.wrappers)
        if isinstance(env, VectorEnv):
            return env
        switch_off_checks(env)
        return self._limited(env)

    def vector(self, num_envs: int, device: object) -> Any:
        with repeatable_entropy():
            if isinstance(self.source, str):
                with self._explaining_id():
                    env = gymnasium.make_vec(self.source, num_envs, **self.kwargs)
            elif callable(self.source):
                place = {"device": device} if accepts(self.source, "device") else {}
                env = self.source(num_envs=num_envs, **{**place, **self.kwargs})
            else:
                env = self.source
            return wrapped(env, self.wrappers)

    def in_worker(self, number: int, seed: int, parent: int) -> gymnasium.Env[Any, Any]:
        """Gymnasium also calls this once in the process `parent`, to learn the spaces."""
        if os.getpid() != parent:
            seed_process(seed)
        return InWorker(self.single(), number, reads_masks=self.reads_masks)

    def _limited(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        own = min((layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)
        if own is None and self.max_episode_steps is None:
            return DefaultLimit(env, DEFAULT_STEP_LIMIT)
        if self.max_episode_steps is None:
            return env
        if own is not None and own < self.max_episode_steps:
            warnings.warn(
                f"max_episode_steps={self.max_episode_steps} has no effect: the env's own TimeLimit ends an episode "
                f"after {own} steps. Raise that where it is set.",
                stacklevel=2,
            )
        return TimeLimit(env, self.max_episode_steps)

    @contextmanager
    def _explaining_id(self) -> Iterator[None]:
        hints.require_todays_arguments(self.kwargs)
        hints.register_package_of(self.source)
        try:
            yield
        except gymnasium.error.UnregisteredEnv as error:
            raise type(error)(f"{error} {hints.id_advice(self.source)}") from error
        except TypeError as error:
            if "must inherit from the gymnasium.Env" in str(error) or "Gym is incompatible" in str(error):
                raise ValueError(hints.OLD_API) from error
            raise


def wrapped(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    _require_env(env)
    for wrapper in wrappers:
        target, options = target_and_options(wrapper, "wrapper")
        options.pop("_partial_", None)  # Hydra's word for "call it later, with the env", which is what happens.
        env = _wrap(env, _find_wrapper(target) if isinstance(target, str) else target, options)
        _require_env(env)
    return env


class DefaultLimit(TimeLimit):
    """The limit of an env that has none."""


def _require_env(env: Any) -> None:
    if isinstance(env, gymnasium.Env | VectorEnv) or hasattr(env, "single_observation_space"):
        return
    if hasattr(env, "num_envs"):
        raise ValueError(
            f"{type(env).__name__} is not a Gymnasium vector env. Name what makes one of its envs instead."
        )
    advice = hints.OLD_API if hasattr(env, "step") else "A factory or a wrapper must return the env."
    raise ValueError(f"{type(env).__name__} is not a Gymnasium env. {advice}")


def _find_wrapper(name: str) -> Any:
    try:
        found = resolve(name)
    except ValueError as error:
        if advice := hints.wrapper_advice(name):
            raise ValueError(f"There is no wrapper {name}. {advice}") from error
        raise
    if getattr(found, "__module__", "").startswith("gym.") and (advice := hints.wrapper_advice(name)):
        raise ValueError(f"{name} is old gym's. {advice}")
    return found


def _wrap(env: Any, wrapper: Any, options: dict[str, Any]) -> Any:
    name = getattr(wrapper, "__name__", str(wrapper))
    is_class = isinstance(wrapper, type)
    if is_class and issubclass(wrapper, gymnasium.Wrapper) and isinstance(env, VectorEnv):
        raise ValueError(f"{name} wraps single envs. Use vectorization=sync, or one of gymnasium.wrappers.vector.")
    if is_class and issubclass(wrapper, VectorEnv) and not isinstance(env, VectorEnv):
        raise ValueError(f"{name} wraps vector envs. Use vectorization=vector, or a wrapper of single envs.")
    if getattr(wrapper, "__module__", "").startswith("gymnasium."):
        # YAML has no tuples, and Gymnasium insists on them for a shape.
        options |= {key: tuple(options[key]) for key in options.keys() & {"shape"} if isinstance(options[key], list)}
    try:
        return wrapper(env, **options)
    except (TypeError, AssertionError) as error:
        raise ValueError(f"The wrapper {name} failed: {error!r}. {hints.argument_advice(wrapper, options)}") from error

"""Make a Gymnasium env, with its wrappers, from what a user names."""

import difflib
import importlib.util
import inspect
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from envs._names import accepts, resolve, split_file_name, target_and_options
from envs.bridge.worker.episode_info import InWorker
from envs.bridge.worker.layers import ADDED, layers, switch_off_checks
from envs.bridge.worker.seeding import seed_process

# Packages that register their ids when imported.
_PACKAGES = {
    r"ALE/|\w+(NoFrameskip)?-v[04]$": "ale_py",
    r"MiniGrid-|BabyAI-": "minigrid",
    r"MiniWorld-": "miniworld",
    r"(highway|merge|roundabout|intersection|two-way|u-turn)\b": "highway_env",
    r"FlappyBird-": "flappy_bird_gymnasium",
    r"popgym-": "popgym",
}
# Without any limit, a policy that stands still would make an evaluation hang.
DEFAULT_STEP_LIMIT = 27_000

Wrapper = str | Mapping[str, Any] | Callable[[Any], Any]


@dataclass(frozen=True)
class EnvFactory:
    """Makes the envs of one `from_gymnasium` call. It is pickled to each worker."""

    given: Any  # An id, a factory, a factory's file and name, or an env.
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Wrapper]
    max_episode_steps: int | None
    reads_masks: bool = True

    @property
    def source(self) -> Any:
        """`given`, with a factory's file imported. Each worker does that itself: pickle cannot name what is in it."""
        return resolve(self.given) if isinstance(self.given, str) and split_file_name(self.given) else self.given

    def single(self) -> Any:
        """Return one env with a time limit, or a vector env if the user's factory gives one."""
        env = self.source
        if isinstance(env, str):
            own = {"disable_env_checker": True} | ({"max_episode_steps": -1} if self.max_episode_steps else {})
            env = _make_by_id(gymnasium.make, env, {**own, **self.kwargs})
        elif callable(env):
            env = env(**self.kwargs)
        env = wrapped(env, self.wrappers)
        if isinstance(env, VectorEnv):
            return env
        switch_off_checks(env)
        return self._limited(env)

    def vector(self, num_envs: int, device: object) -> Any:
        """Return the id's own vector env, or the one that the user's factory makes."""
        env = self.source
        if isinstance(env, str):
            env = _make_by_id(gymnasium.make_vec, env, {"num_envs": num_envs, **self.kwargs})
        elif callable(env):
            place = {"device": device} if accepts(env, "device") else {}
            env = env(num_envs=num_envs, **{**place, **self.kwargs})
        return wrapped(env, self.wrappers)

    def in_worker(self, number: int, seed: int, parent: int) -> gymnasium.Env[Any, Any]:
        """Return a worker's env. Gymnasium also calls this once in the process `parent`, to learn the spaces."""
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


class DefaultLimit(TimeLimit):
    """The time limit that we give an env that has none."""


def wrapped(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    """Return `env` under `wrappers`, of which the first is innermost."""
    _require_env(env)
    for wrapper in wrappers:
        target, options = target_and_options(wrapper, "wrapper")
        options.pop("_partial_", None)  # Hydra's word for "call it later, with the env", which is what happens.
        depth = len(layers(env))
        env = _wrap(env, _find_wrapper(target) if isinstance(target, str) else target, options)
        _require_env(env)
        for layer in layers(env)[:-depth]:
            vars(layer)[ADDED] = True
    return env


def _make_by_id(make: Callable[..., Any], env_id: str, kwargs: Mapping[str, Any]) -> Any:
    """Call one of Gymnasium's `make` functions, after importing the package of a well-known id."""
    package = next((package for pattern, package in _PACKAGES.items() if re.match(pattern, env_id)), None)
    is_missing = package and not importlib.util.find_spec(package)
    if package and not is_missing and env_id not in gymnasium.registry:
        importlib.import_module(package)
    try:
        return make(env_id, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        bare = env_id.rpartition(":")[2]
        advice = f"If a package registers it, write its module first, as in my_package:{bare}."
        if is_missing:
            advice = f"It comes with the package {package}, which is not installed."
        elif bare.startswith("Resident/"):
            advice = f"Our own emulator is env=atari env.game={bare}."
        elif bare.startswith("MinAtar/"):
            advice = "MinAtar is env.factory=minatar.gym.BaseEnv, with env.kwargs.game=breakout, say."
        raise type(error)(f"{error} {advice}") from error


def _require_env(env: Any) -> None:
    if isinstance(env, gymnasium.Env | VectorEnv) or hasattr(env, "single_observation_space"):
        return
    kind = type(env).__name__
    if hasattr(env, "num_envs"):
        raise ValueError(f"{kind} is not a Gymnasium vector env. Name what makes one of its envs instead.")
    if hasattr(env, "step"):
        raise ValueError(f"{kind} is not a Gymnasium env. Subclass gymnasium.Env, or convert it with Shimmy.")
    raise ValueError(f"{kind} is not a Gymnasium env. A factory or a wrapper must return the env.")


def _find_wrapper(name: str) -> Any:
    try:
        return resolve(name)
    except ValueError as error:
        module, _, bare = name.replace(":", ".").rpartition(".")
        nearest = difflib.get_close_matches(bare, gymnasium.wrappers.__all__, n=1)
        if nearest and module.partition(".")[0] in ("", "gymnasium"):
            raise ValueError(f"There is no wrapper {name}. Did you mean gymnasium.wrappers.{nearest[0]}?") from error
        raise


def _wrap(env: Any, wrapper: Any, options: dict[str, Any]) -> Any:
    name = getattr(wrapper, "__name__", str(wrapper))
    is_class = isinstance(wrapper, type)
    if is_class and issubclass(wrapper, gymnasium.Wrapper) and isinstance(env, VectorEnv):
        raise ValueError(f"{name} wraps single envs. Use vectorization=sync, or one of gymnasium.wrappers.vector.")
    if is_class and issubclass(wrapper, VectorEnv) and not isinstance(env, VectorEnv):
        raise ValueError(f"{name} wraps vector envs. Use vectorization=vector, or a wrapper of single envs.")
    if getattr(wrapper, "__module__", "").startswith("gymnasium.") and isinstance(options.get("shape"), list):
        options["shape"] = tuple(options["shape"])  # YAML has no tuples, and Gymnasium insists on one.
    try:
        return wrapper(env, **options)
    except (TypeError, AssertionError) as error:
        arguments = ", ".join(list(inspect.signature(wrapper).parameters)[1:]) or "no arguments"
        raise ValueError(f"The wrapper {name} failed: {error!r}. It takes {arguments}.") from error

"""Make a Gymnasium env, with its wrappers, from what a user names."""

import difflib
import importlib.metadata
import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import TransformReward

from envs._names import accepts, resolve, split_file_name, target_and_options
from envs.bridge.worker.layers import ADDED, layers, switch_off_checks
from envs.bridge.worker.limits import StepLimit
from envs.bridge.worker.scores import SingleTally, tally_made_env

# Packages that register their ids when imported.
_PACKAGES = {
    r"ALE/|\w+(NoFrameskip)?-v[04]$": "ale_py",
    r"MiniGrid-|BabyAI-": "minigrid",
    r"MinAtar/": "minatar",
    r"MiniWorld-": "miniworld",
    r"(highway|merge|roundabout|intersection|two-way|u-turn)\b": "highway_env",
    r"FlappyBird-": "flappy_bird_gymnasium",
    r"popgym-": "popgym",
}
_ALE_VECTOR = "AtariVectorEnv"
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
        """Return one env under its wrappers and a time limit. If the user's factory gives a vector env, that bare."""
        env = self.source
        if isinstance(env, str):
            own = {"disable_env_checker": True} | ({"max_episode_steps": -1} if self.max_episode_steps else {})
            env = _make_by_id(gymnasium.make, env, {**own, **self.kwargs})
        elif callable(env):
            env = env(**self.kwargs)
        _require_env(env)
        if is_batch(env):
            return _checked_batch(env, self.kwargs)
        tally_made_env(env)
        if self.max_episode_steps:
            env = StepLimit(env, self.max_episode_steps)
        env = wrapped(SingleTally(env), self.wrappers) if self.wrappers else env
        switch_off_checks(env)
        if isinstance(env, VectorEnv):
            raise ValueError("A wrapper gave a vector env. Make that in a factory, with vectorization=vector.")
        has_limit = any(isinstance(layer, TimeLimit) for layer in layers(env))
        return env if has_limit else StepLimit(env, DEFAULT_STEP_LIMIT)

    def vector(self, num_envs: int, device: object) -> Any:
        """Return the id's own vector env, or the one that the user's factory makes, without the wrappers."""
        env, kwargs = self.source, dict(self.kwargs)
        # ALE clips out of our sight. So it is told not to, and a wrapper does it.
        is_ale = getattr(env, "__name__", None) == _ALE_VECTOR or (
            isinstance(env, str)
            and env.rpartition(":")[2].startswith("ALE/")
            and kwargs.get("vectorization_mode") in (None, "vector_entry_point")
        )
        if clips := is_ale and kwargs.get("reward_clipping", True):
            kwargs["reward_clipping"] = False
        if isinstance(env, str):
            env = _make_by_id(gymnasium.make_vec, env, {"num_envs": num_envs, **kwargs})
        elif callable(env):
            place = {"device": device} if accepts(env, "device") else {}
            env = env(num_envs=num_envs, **{**place, **kwargs})
        _require_env(env)
        env = _checked_batch(env, kwargs)
        return TransformReward(env, lambda rewards: rewards.clip(-1, 1)) if clips else env


def is_batch(env: Any) -> bool:
    return isinstance(env, VectorEnv) or not isinstance(env, gymnasium.Env)


def wrapped(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    """Return `env` under `wrappers`, of which the first is innermost."""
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
    """Call one of Gymnasium's `make` functions, after importing what registers the id."""
    module, _, bare = env_id.rpartition(":")
    package = next((package for pattern, package in _PACKAGES.items() if re.match(pattern, bare)), None)
    is_missing = package and not importlib.util.find_spec(package)
    if first := module or (package if not is_missing and bare not in gymnasium.registry else None):
        importlib.import_module(first)
    if "/" in bare and not any(known.startswith(bare.partition("/")[0] + "/") for known in gymnasium.registry):
        # Some packages, such as MinAtar, rely on a kind of plugin that Gymnasium no longer loads.
        for plugin in importlib.metadata.entry_points(group="gymnasium.envs", name=bare.partition("/")[0]):
            if callable(register := plugin.load()):
                register()
    try:
        return make(env_id, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        advice = f"If a package registers it, write its module first, as in my_package:{bare}."
        if is_missing:
            advice = f"It comes with the package {package}, which is not installed."
        elif bare.startswith("Resident/"):
            advice = f"Our own emulator is env=atari env.game={bare}."
        elif module or (package and "/" in bare):
            advice = f"{module or package} was imported, and does not register it."
        raise type(error)(f"{error} {advice}") from error


def _checked_batch(env: Any, kwargs: Mapping[str, Any]) -> Any:
    """Refuse a vector env of ALE that may hide the game's score. It keeps no record of its arguments but a spec."""
    inner = layers(env)[-1]
    if type(inner).__name__ == _ALE_VECTOR:
        given = inner.spec.kwargs if inner.spec else kwargs
        if given.get("reward_clipping", True):
            raise ValueError(
                "ALE's vector env clips the game's score unless told not to, and nothing shows that this one was. "
                "Name its id or its class with vectorization=vector, or use make_vec(id, reward_clipping=False)."
            )
        if given.get("episodic_life") or given.get("life_loss_info"):
            raise ValueError(
                "With episodic_life or life_loss_info, ALE's vector env gives no whole game's score. Leave them out, "
                "or use env=atari, where agent.terminal_on_life_loss does the same."
            )
    return env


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

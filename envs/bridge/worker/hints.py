"""Today's spelling of the ids, wrappers, arguments and API that older tutorials use."""

import difflib
import importlib
import importlib.util
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium

OLD_API = (
    "The env has old gym's API. Gymnasium's is `obs, info = reset(seed=None, options=None)` and `obs, reward, "
    "terminated, truncated, info = step(action)`, in a subclass of gymnasium.Env. Change it, or install shimmy and "
    "wrap it in shimmy.GymV21CompatibilityV0."
)
_OLD_API_ERRORS = re.compile(r"values to unpack \(expected (5, got 4|2)|reset\(\) got an unexpected keyword argument")

# Packages that register their ids when imported.
_PACKAGES = {
    r"ALE/|\w+(NoFrameskip)?-v[04]$": "ale_py",
    r"MiniGrid-|BabyAI-": "minigrid",
    r"MiniWorld-": "miniworld",
    r"(highway|merge|roundabout|intersection|two-way|u-turn)\b": "highway_env",
    r"FlappyBird-": "flappy_bird_gymnasium",
    r"popgym-": "popgym",
}
_WRAPPERS = {
    "AutoResetWrapper": "Autoreset",
    "ClipRewardEnv": "ClipReward",
    "FrameStack": "FrameStackObservation",
    "GrayScaleObservation": "GrayscaleObservation",
    "Monitor": "RecordVideo",
    "PixelObservationWrapper": "AddRenderObservation",
    "LambdaObservation": "TransformObservation",
    "LambdaReward": "TransformReward",
}
_ARGUMENTS = {"num_stack": "stack_size", "f": "func", "deque_size": "buffer_length"}
_DROPPED_ARGUMENTS = ("apply_api_compatibility", "autoreset", "new_step_api")


def register_package_of(env_id: str) -> None:
    """Import the package that a well-known id comes from, if it is installed."""
    package = _package_of(env_id)
    if env_id not in gymnasium.registry and package and importlib.util.find_spec(package):
        importlib.import_module(package)


def id_advice(env_id: str) -> str:
    """Return what to write in place of an id that Gymnasium does not know."""
    if atari := re.fullmatch(r"(?:ALE/)?([A-Za-z0-9]+?)(-ram)?(Deterministic|NoFrameskip)?-v\d+", env_id):
        name, ram, deterministic = f"ALE/{atari[1]}-v5", atari[2], atari[3] == "Deterministic"
        importlib.import_module("ale_py")
        if name in gymnasium.registry:
            extra = " env.kwargs.obs_type=ram" * bool(ram) + " env.kwargs.repeat_action_probability=0" * deterministic
            return f"Today it is env.id={name}{extra}. Our own emulator is env=atari env.game={atari[1]}{ram or ''}."
    if env_id.startswith("Resident/"):
        return f"Our own emulator is env=atari env.game={env_id}."
    if env_id.startswith("MinAtar/"):
        return "MinAtar is env.factory=minatar.gym.BaseEnv, with env.kwargs.game=breakout, say."
    if (package := _package_of(env_id)) not in (None, "ale_py") and not importlib.util.find_spec(str(package)):
        return f"It comes with the package {package}, which is not installed."
    return f"If a package registers it, write its module first, as in my_package:{env_id}."


def require_todays_arguments(kwargs: Mapping[str, Any]) -> None:
    for name in kwargs.keys() & _DROPPED_ARGUMENTS:
        raise ValueError(f"Gymnasium no longer has the argument {name}. Leave it out: envs are reset for you.")


def wrapper_advice(name: str) -> str | None:
    """Return what to write in place of a wrapper's name that cannot be imported, if it is one of Gymnasium's."""
    module, _, bare = name.replace(":", ".").rpartition(".")
    bare = re.sub(r"V\d$", "", bare)
    if module and not module.startswith("gym"):
        return None
    nearest = difflib.get_close_matches(_WRAPPERS.get(bare, bare), gymnasium.wrappers.__all__, n=1)
    if not nearest:
        return None
    return (
        f"Today it is gymnasium.wrappers.{nearest[0]}. {argument_advice(getattr(gymnasium.wrappers, nearest[0]), {})}"
    )


def argument_advice(wrapper: Any, options: Mapping[str, Any]) -> str:
    names = list(inspect.signature(wrapper).parameters)[1:]
    renamed = [f"{old} is now {new}. " for old, new in _ARGUMENTS.items() if old in options and new in names]
    return "".join(renamed) + f"It takes {', '.join(names) or 'no arguments'}."


@contextmanager
def explaining_old_api() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if _OLD_API_ERRORS.search(str(error)) and _is_about_a_call(error):
            raise ValueError(OLD_API) from error
        raise


def require_reset_result(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping | list):
        raise ValueError(OLD_API)
    return result


def _is_about_a_call(error: Exception) -> bool:
    """Whether it arose in a wrapper, and not within the env's own code."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    owner = trace.tb_frame.f_locals.get("self") if trace else None
    return hasattr(owner, "env") or hasattr(owner, "_env")


def _package_of(env_id: str) -> str | None:
    return next((package for pattern, package in _PACKAGES.items() if re.match(pattern, env_id)), None)

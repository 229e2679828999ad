"""Walk an env and its wrappers."""

from typing import Any

import gymnasium
from gymnasium.wrappers import PassiveEnvChecker


def layers(env: Any) -> list[Any]:
    """Return the wrappers from the outermost in, and then the env itself."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def all_layers(env: Any) -> list[Any]:
    """Return `layers`, and also those of each env that a vector env holds in this process."""
    own = layers(env)
    inner = vars(own[-1]).get("envs")
    held = [each for each in inner if isinstance(each, gymnasium.Env)] if isinstance(inner, list) else []
    return [*own, *(layer for each in held for layer in layers(each))]


def title_of(env: Any) -> str:
    """Return the id of an env, or else the name of its class."""
    inner = layers(env)[-1]
    return vars(inner).get("_title") or getattr(getattr(inner, "spec", None), "id", None) or type(inner).__name__


def switch_off_checks(env: Any) -> None:
    """Turn off Gymnasium's passive checker, which would convert device arrays to NumPy."""
    for layer in all_layers(env):
        if isinstance(layer, PassiveEnvChecker):
            vars(layer).update(checked_reset=True, checked_step=True, checked_data_reuse=True)

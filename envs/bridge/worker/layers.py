"""Walk an env and its wrappers."""

from typing import Any

import gymnasium
from gymnasium.wrappers import PassiveEnvChecker

# The attribute that marks a wrapper as one of a list of `wrappers`.
ADDED = "_is_added"


class Transparent:
    """The base of the layers that we put among a user's. Attributes pass through, so `self.env.level` still works.

    A subclass declares its own attributes on the class.
    """

    env: Any
    _is_made = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_made = True

    def __getattr__(self, name: str) -> Any:
        if not self._is_made or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_made or name in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)


def layers(env: Any) -> list[Any]:
    """Return the wrappers from the outermost in, and then the env itself."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def held_envs(env: Any) -> list[Any]:
    """Return the single envs that a vector env holds in this process."""
    inner = vars(layers(env)[-1]).get("envs")
    return [each for each in inner if isinstance(each, gymnasium.Env)] if isinstance(inner, list) else []


def all_layers(env: Any) -> list[Any]:
    """Return `layers`, and also those of each of the `held_envs`."""
    return [layer for each in (env, *held_envs(env)) for layer in layers(each)]


def chains(env: Any) -> list[list[Any]]:
    """Return all the layers on each env that a vector env holds in this process, or else just `layers`."""
    return [[*layers(env), *layers(each)] for each in held_envs(env)] or [layers(env)]


def title_of(env: Any) -> str:
    """Return the id of an env, or else the name of its class."""
    inner = layers(env)[-1]
    return vars(inner).get("_title") or getattr(getattr(inner, "spec", None), "id", None) or type(inner).__name__


def switch_off_checks(env: Any) -> None:
    """Turn off Gymnasium's passive checker, which would convert device arrays to NumPy."""
    for layer in all_layers(env):
        if isinstance(layer, PassiveEnvChecker):
            vars(layer).update(checked_reset=True, checked_step=True, checked_data_reuse=True)

"""Describes the objects that a caller of `rl.train` made, so that a report can tell unlike runs apart."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from envs.bridge._base import Bridge
from envs.bridge.worker.layers import layers
from envs.protocol import DeviceEnv
from envs.wrappers import ToDevice
from rl.config.user_code import digest_of

# The entries of a config's `code` that describe the envs.
PYTHON_ENV, PYTHON_EVAL_ENV = "python:env", "python:eval_env"
_LIBRARIES = ("rl", "envs", "gymnasium", "builtins")


def describe_objects(env: DeviceEnv, eval_env: DeviceEnv | None, classes: Sequence[type]) -> dict[str, str]:
    """Return entries for a config's `code`. classes: those of the agent and the callbacks."""
    code = {PYTHON_ENV: _describe(env), PYTHON_EVAL_ENV: _describe(eval_env or env)}
    return code | {"python:classes": " ".join(_text(each) for each in classes if _is_outside(each)) or "none"}


def without_source_digests(description: str) -> str:
    return re.sub(r"(?<=[\w>])#\w+", "", description)


def _describe(env: DeviceEnv) -> str:
    parts = []
    for layer in reversed(layers(env)):
        if not isinstance(layer, Bridge | ToDevice):
            parts.append(_text(type(layer)))
        arguments = getattr(layer, "made_with", {})
        parts += [f"{name}={_text(value)}" for name, value in arguments.items() if value is not None]
    return ", ".join(parts)


def _text(value: Any) -> str:
    """Return numbers as they are, and a digest of text, which could be a secret. Of other objects, the class."""
    if isinstance(value, int | float | None):
        return str(value)
    if isinstance(value, str):
        return f"#{digest_of(value.encode())[:8]}"
    if isinstance(value, Mapping):
        return "{" + " ".join(sorted(f"{name}={_text(each)}" for name, each in value.items())) + "}"
    if isinstance(value, list | tuple):
        return f"[{' '.join(map(_text, value))}]"
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _text(str(value.tolist()))
    named = value if hasattr(value, "__qualname__") else type(value)
    if _is_outside(named):
        # Of the class or function alone, because its file may be a script that also sets the seed.
        with suppress(OSError, TypeError):
            return f"{named.__qualname__}#{digest_of(inspect.getsource(named).encode())[:8]}"
    return named.__qualname__


def _is_outside(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] not in _LIBRARIES

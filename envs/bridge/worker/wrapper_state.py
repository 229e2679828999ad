"""What an env's wrappers learn as it is played, such as the statistics of `NormalizeObservation`."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from envs.bridge.worker.layers import all_layers

State = dict[str, np.ndarray]
_MOMENTS = ("mean", "var", "count")


class WrapperState:
    """Running moments, and the numbers and arrays of a user's own wrappers that have changed since they were made."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._at_first = {path: copy.copy(getattr(owner, name)) for path, owner, name in self._places()}

    def read(self) -> State:
        now = {path: np.array(getattr(owner, name)) for path, owner, name in self._places()}
        return {path: value for path, value in now.items() if not np.array_equal(value, self._at_first.get(path, []))}

    def write(self, state: State, *, frozen: bool) -> None:
        """frozen: the wrappers stop learning, as far as they offer that."""
        for path, owner, name in self._places():
            own = getattr(owner, name)
            # What is kept for each env of a batch does not fit a batch of another size.
            if path in state and np.shape(own) in ((), state[path].shape):
                setattr(owner, name, state[path].copy() if state[path].ndim or np.ndim(own) else state[path].item())
        for layer in all_layers(self._env):
            if frozen and hasattr(type(layer), "update_running_mean"):
                layer.update_running_mean = False

    def _places(self) -> Iterator[tuple[str, Any, str]]:
        """Yield each value's path, its owner and its attribute. Paths count the wrappers of one class."""
        seen: list[str] = []
        for layer in all_layers(self._env):
            if "env" not in vars(layer):
                continue
            seen.append(kind := type(layer).__name__)
            prefix = f"{kind}.{seen.count(kind)}"
            is_users = not type(layer).__module__.startswith(("gymnasium.", "stable_baselines3.", "envs.bridge."))
            for name, value in vars(layer).items():
                if all(_is_numeric(getattr(value, "__dict__", {}).get(moment)) for moment in _MOMENTS):
                    yield from ((f"{prefix}.{name}.{each}", value, each) for each in _numeric_names(value))
                elif is_users and _is_numeric(value):
                    yield f"{prefix}.{name}", layer, name


def _numeric_names(owner: Any) -> list[str]:
    return [name for name, value in vars(owner).items() if _is_numeric(value)]


def _is_numeric(value: Any) -> bool:
    """A flag says where an episode stands, which must not carry over."""
    return isinstance(value, int | float | np.number | np.ndarray) and np.asarray(value).dtype.kind in "iuf"

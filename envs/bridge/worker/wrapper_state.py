"""What an env's wrappers learn in training, such as the statistics of `NormalizeObservation`."""

import copy
from collections import Counter
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from envs.bridge.worker.layers import Transparent

# A wrapper is named by its class and its number among those of that class. Under "Mine.1" is that wrapper's
# `state_dict`, and under "NormalizeReward.1.return_rms.var" is that attribute, as an array.
State = dict[str, Any]

_RUNNING_MOMENTS = {
    "obs_rms": (NormalizeObservation, vector.NormalizeObservation),
    "return_rms": (NormalizeReward, vector.NormalizeReward),
}


class WrapperState:
    """Reads and writes the moments of Gymnasium's normalising wrappers, and the `state_dict` of any other."""

    def __init__(self, layers: list[Any]) -> None:
        self._wrappers: dict[str, Any] = {}
        self._paths: set[str] = set()  # Of the attributes to save.
        counts: Counter[str] = Counter()
        for wrapper in (layer for layer in layers if "env" in vars(layer) and not isinstance(layer, Transparent)):
            kind = type(wrapper).__name__
            counts[kind] += 1
            self._wrappers[name := f"{kind}.{counts[kind]}"] = wrapper
            if hasattr(wrapper, "state_dict") != hasattr(wrapper, "load_state_dict"):
                raise ValueError(f"The wrapper {kind} must have both state_dict and load_state_dict, or neither.")
            for moments, classes in _RUNNING_MOMENTS.items():
                if isinstance(wrapper, classes):
                    self._paths |= {f"{name}.{moments}.{each}" for each in ("mean", "var", "count")}

    def read(self) -> State:
        own = {name: each.state_dict() for name, each in self._wrappers.items() if hasattr(each, "state_dict")}
        return copy.deepcopy(own) | {path: np.array(getattr(*self._locate(path))) for path in sorted(self._paths)}

    def write(self, state: State, *, frozen: bool) -> None:
        """Load a state. frozen: a wrapper with `update_running_mean` then stops learning."""
        for name, wrapper in self._wrappers.items():
            for path in (path for path in state if path.startswith(f"{name}.")):
                self._write_attribute(path, state[path])
            if name in state:
                wrapper.load_state_dict(copy.deepcopy(state[name]))
            if frozen and hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False

    def _write_attribute(self, path: str, value: np.ndarray) -> None:
        """Set an attribute, and save it from now on: older runs stored those of users' own wrappers too."""
        owner, name = self._locate(path)
        own = getattr(owner, "__dict__", {}).get(name)
        # What a wrapper keeps for each env of a batch does not fit a batch of another size.
        if isinstance(own, int | float | np.number | np.ndarray) and np.shape(own) in ((), value.shape):
            setattr(owner, name, value.copy() if value.ndim else value.item())
            self._paths.add(path)

    def _locate(self, path: str) -> tuple[Any, str]:
        """Return the object that has the attribute at `path`, or None, and the attribute's name."""
        kind, number, *parents, name = path.split(".")
        wrapper = self._wrappers[f"{kind}.{number}"]
        return vars(wrapper).get(parents[0]) if parents else wrapper, name

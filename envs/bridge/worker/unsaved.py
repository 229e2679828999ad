"""Find wrappers that learn from observations and have no `state_dict`. Evaluation would get them unlearned."""

import copy
import random
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorObservationWrapper
from gymnasium.wrappers import NormalizeObservation, vector

from envs.bridge.worker.layers import layers
from envs.bridge.worker.seeding import seed_host_generators

_STEPS = 16  # Of each episode of the trial.


def unsaved_wrappers(candidates: list[Any]) -> list[str]:
    """Return the names of those whose observations depend on an earlier episode's. Only copies of them are run."""
    states = random.getstate(), np.random.get_state()
    try:
        return [type(layer).__name__ for layer in candidates if _is_suspect(layer) and _remembers(layer)]
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _is_suspect(layer: Any) -> bool:
    """Others, such as loggers, are not tried: they might write down the trial's steps."""
    is_saved = hasattr(layer, "state_dict") or isinstance(layer, NormalizeObservation | vector.NormalizeObservation)
    if is_saved or "env" not in vars(layer) or type(layer).__module__.startswith(("gymnasium.", "envs.bridge.")):
        return False
    own = [
        value for value in vars(layer).values() if not isinstance(value, gymnasium.Env | VectorEnv | gymnasium.Space)
    ]
    parts = [*own, *(part for value in own for part in getattr(value, "__dict__", {}).values())]
    changes_observations = isinstance(layer, gymnasium.ObservationWrapper | VectorObservationWrapper)
    return changes_observations or any(isinstance(part, np.ndarray) for part in parts)


def _remembers(wrapper: Any) -> bool:
    try:
        first, again, other = (_last_observation(wrapper, history) for history in (1, 1, 2))
        return data_equivalence(first, again, exact=True) and not data_equivalence(first, other, exact=True)
    except Exception:  # It cannot be copied, or needs more of an env than its spaces.
        return False


def _last_observation(wrapper: Any, history: int) -> Any:
    """Play a copy for two episodes, of which `history` seeds the first alone."""
    seed_host_generators(0)
    stand_in = _StandIn(wrapper.env)
    twin = copy.deepcopy(wrapper, {id(layer): stand_in for layer in layers(wrapper.env)})
    actions = copy.deepcopy(wrapper.action_space)
    actions.seed(0)
    for seed in (history, 0):
        stand_in.observation_space.seed(seed)
        twin.reset()
        for _ in range(_STEPS):
            obs = twin.step(actions.sample())[0]
    return obs


class _StandIn(gymnasium.Env[Any, Any]):
    """Shows random observations of a single or a vector env's space, and pays nothing."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = copy.deepcopy((env.observation_space, env.action_space))
        self.np_random, self._shape = np.random.default_rng(0), (env.num_envs,) if isinstance(env, VectorEnv) else ()
        if self._shape:
            self.num_envs, self.single_observation_space = env.num_envs, env.single_observation_space

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        ended = np.zeros(self._shape, bool)[()]
        return self.observation_space.sample(), np.zeros(self._shape)[()], ended, ended, {}

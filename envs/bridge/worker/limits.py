"""The limits on the length of a single env's episodes."""

from typing import Any

from gymnasium.wrappers import TimeLimit

from envs.bridge.worker.layers import Transparent, layers

# Packages whose envs truncate by themselves, with the attribute that says when.
_OWN_LIMITS = {"minigrid": "max_steps", "miniworld": "max_episode_steps"}


class StepLimit(Transparent, TimeLimit):
    """Our time limit. It lies beneath the wrappers, where they look for one, but counts the agent's steps.

    Where a wrapper takes several steps for one, it cannot tell which is the last, and leaves it to the `Runner`.
    """

    agent_steps = 0
    _elapsed_steps: Any

    def is_reached(self) -> bool:
        return self.agent_steps >= self._max_episode_steps

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._elapsed_steps = (self._elapsed_steps or 0) + 1
        if self._elapsed_steps == self.agent_steps and self.is_reached():
            truncated = True
        return obs, reward, terminated, truncated, info


def shortest_limit(env: Any) -> int | None:
    """Return the lowest of the limits that an env and its wrappers declare."""
    limits: list[Any] = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    packages = {kind.__module__.partition(".")[0] for kind in type(env.unwrapped).__mro__}
    limits += [getattr(env.unwrapped, name, None) for package, name in _OWN_LIMITS.items() if package in packages]
    return min(filter(None, limits), default=None)

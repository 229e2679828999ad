"""Put a batch of envs under a user's wrappers, so that the score stays the env's own."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from envs.bridge.worker import factory
from envs.bridge.worker.scores import Tally, VectorTally, tally_made_env
from envs.protocol import DeviceEnv, Step, envs_to_reset
from envs.wrappers import Wrapper


def wrap_batch(env: Any, wrappers: Sequence[factory.Wrapper]) -> Any:
    tally_made_env(env)
    if not wrappers or not isinstance(env, VectorEnv):
        return factory.wrapped(env, wrappers)
    tally = _DeviceTally(env) if isinstance(env, DeviceEnv) else VectorTally(env)
    env = factory.wrapped(tally, wrappers)
    # Any other env is bridged, and its bridge reads the tally.
    return _OwnScores(env, tally) if isinstance(env, DeviceEnv) and isinstance(tally, _DeviceTally) else env


class _DeviceTally(Tally, Wrapper):
    """A `Tally` that works in place, as a CUDA graph needs. It also notes where a game has ended."""

    ended: Any = None

    def __init__(self, env: DeviceEnv) -> None:
        super().__init__(env)
        self._move_state()

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.ended |= envs_to_reset(arguments.get("options"), self.num_envs, self.device)
        return self.env.reset(**arguments)

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        _, reward, terminated, truncated, info = step = self.env.step(actions, *others)
        self.paid += info.get("raw_reward", reward)
        self.ended |= info.get("game_over", terminated) | truncated
        return step

    def take(self) -> Tensor:
        paid = self.paid.clone()
        self.paid.zero_()
        self.ended.zero_()
        return paid

    def _move_state(self) -> None:
        self.paid = torch.zeros(self.num_envs, device=self.device)
        self.ended = torch.zeros_like(self.paid, dtype=torch.bool)


class _OwnScores(Wrapper):
    """Adds to `info` what `tally` saw beneath the wrappers."""

    def __init__(self, env: DeviceEnv, tally: _DeviceTally) -> None:
        super().__init__(env)
        self._tally = tally

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**arguments)
        self._tally.take()
        return result

    def step(self, actions: Tensor, *others: Tensor) -> Step:
        step = Step(*self.env.step(actions, *others))
        game_over = step.terminated & self._tally.ended.to(self.device)
        return step._replace(
            info=step.info | {"game_over": game_over, "raw_reward": self._tally.take().to(self.device)}
        )

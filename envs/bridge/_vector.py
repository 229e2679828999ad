"""Vector envs of either autoreset mode, and single envs in subprocesses."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from torch import Tensor

from envs._making import Maker, switch_off_checks
from envs.bridge._base import ALL, Bridge
from envs.observations import Obs
from envs.protocol import Step

_SECONDS_TO_CLOSE = 5


class VectorBridge(Bridge):
    def __init__(self, env: Any, device: torch.device) -> None:
        if not hasattr(env, "single_observation_space"):
            raise ValueError(f"{type(env).__name__} is not a vector env. Use vectorization=sync or async.")
        super().__init__(env.single_observation_space, env.single_action_space, env.metadata, env.num_envs, device)
        # The attribute comes first, because some classes keep one `metadata` for all their instances.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        if AutoresetMode(mode) is AutoresetMode.DISABLED:
            raise ValueError("This vector env does not reset by itself. Make it with next-step or same-step autoreset.")
        switch_off_checks(env)
        self._env, self._next_step = env, AutoresetMode(mode) is AutoresetMode.NEXT_STEP
        self._ended = torch.zeros(self.num_envs, dtype=torch.bool, device=device)
        self.render_mode = getattr(env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        self._obs.put(ALL, self._env.reset(seed=seed, options=options)[0])
        self._ended.zero_()
        return self._obs.take(), {}

    def step(self, actions: Tensor) -> Step:
        obs, *outcome, info = self._env.step(self._translate(actions))
        self._obs.put(ALL, obs)
        for column, value in zip(self._outcome, outcome, strict=True):
            column.put(ALL, value)
        obs, (reward, terminated, truncated) = self._obs.take(), (column.take() for column in self._outcome)
        if self._next_step:
            valid, self._ended = ~self._ended, terminated | truncated
            return Step(obs, reward, terminated, truncated, {"final_obs": obs, "valid": valid})
        if "final_obs" not in info:
            # `obs` belongs to the next episode, so there is nothing to bootstrap from.
            return Step(obs, reward, terminated | truncated, truncated, {"final_obs": obs})
        if isinstance(outcome[2], np.ndarray) and not outcome[2].any():
            return Step(obs, reward, terminated, truncated, {"final_obs": obs})
        final = info["final_obs"]
        if isinstance(final, np.ndarray) and final.dtype == object:
            for row, one in enumerate(final):
                if one is not None:
                    self._final_obs.put(row, one)
        else:
            self._final_obs.put(ALL, final)
        return Step(obs, reward, terminated, truncated, {"final_obs": self._final_obs.take()})

    def render(self) -> Any:
        return self._env.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()


class Workers(VectorBridge):
    def __init__(self, maker: Maker, num_envs: int, device: torch.device) -> None:
        # A forked child would inherit CUDA's and OpenMP's state, and could use neither.
        makers = [maker.in_worker] * num_envs
        self._env = AsyncVectorEnv(makers, copy=False, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
        self._broken = False
        try:
            if self._env.metadata.get("tensor_actions"):
                raise ValueError("Tensor actions cannot reach a subprocess. Use vectorization=sync.")
            super().__init__(self._env, device)
        except BaseException:
            self.close()
            raise

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        with self._noticing_deaths():
            return super().reset(seed=seed, options=options)

    def step(self, actions: Tensor) -> Step:
        with self._noticing_deaths():
            return super().step(actions)

    def close_extras(self, **kwargs: Any) -> None:
        """Ask the workers to close their envs, and kill any that does not. Gymnasium would wait for it for ever."""
        for pipe in filter(None, self._env.parent_pipes):
            with contextlib.suppress(OSError), pipe:
                pipe.send(("close", None))
                pipe.poll(0 if self._broken else _SECONDS_TO_CLOSE)
        for process in self._env.processes:
            process.join(_SECONDS_TO_CLOSE)
            process.kill()
            process.join()
        self._env.closed = True

    @contextlib.contextmanager
    def _noticing_deaths(self) -> Iterator[None]:
        self._broken = True
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*(Shutting it down|Raising the last exception)")
                yield
        except (EOFError, ConnectionError) as error:
            for number, process in enumerate(self._env.processes):
                process.join(0.1)
                if process.exitcode:
                    raise RuntimeError(f"Worker {number} died, with exit code {process.exitcode}.") from error
            raise
        self._broken = False

"""Single envs, each in a subprocess."""

import contextlib
import multiprocessing
import os
import random
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from torch import Tensor

from envs.bridge._vector import VectorBridge
from envs.bridge.worker.factory import EnvFactory
from envs.bridge.worker.wrapper_state import State
from envs.observations import Obs
from envs.protocol import Step

_SECONDS_TO_CLOSE = 5


class Workers(VectorBridge):
    """The bridge for `vectorization="async"`."""

    def __init__(self, factory: EnvFactory, num_envs: int, device: torch.device) -> None:
        constructors = [
            partial(factory.in_worker, number, random.getrandbits(31), os.getpid()) for number in range(num_envs)
        ]
        # A forked child would inherit CUDA's and OpenMP's state, and could use neither.
        with _spawn_by_default():
            self._env = AsyncVectorEnv(
                constructors, copy=False, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP
            )
        self._broken = False
        try:
            if self._env.metadata.get("tensor_actions"):
                raise ValueError("Tensor actions cannot reach a subprocess. Use vectorization=sync.")
            super().__init__(self._env, device)
        except BaseException:
            self.close()
            raise

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        with self._reporting_deaths():
            return super().reset(seed=seed, options=options)

    def step(self, actions: Tensor) -> Step:
        with self._reporting_deaths():
            return super().step(actions)

    def read_wrappers(self) -> list[State]:
        with self._reporting_deaths():
            return list(self._env.call("read_wrappers"))

    def write_wrappers(self, states: list[State], *, frozen: bool) -> None:
        with self._reporting_deaths():
            self._env.call("write_wrappers", states, frozen)

    def _find_mask_method(self) -> None:
        """Each worker calls its env's, and sends the mask with the step."""

    def _endings(self, info: Mapping[str, Any]) -> np.ndarray | None:
        if "ending" not in info:
            return None
        return np.where(info["_ending"][:, None], info["ending"], self._no_endings())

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
    def _reporting_deaths(self) -> Iterator[None]:
        """Turn a broken pipe into an error that names the worker that died."""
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


@contextlib.contextmanager
def _spawn_by_default() -> Iterator[None]:
    """Make spawn the default start method. A child is told its parent's, and fails on that of a joblib worker."""
    default = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(default, force=True)

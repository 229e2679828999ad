"""Single envs, each in a subprocess. Gymnasium's `AsyncVectorEnv` takes fewer kinds of values than `sync` does."""

import contextlib
import multiprocessing
import pickle
import random
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import torch

from envs.bridge._single import SingleEnvs
from envs.bridge.worker.factory import EnvFactory
from envs.bridge.worker.modules import ParentsModules
from envs.bridge.worker.serving import serve

_SECONDS_TO_CLOSE = 5


class Workers(SingleEnvs):
    """The bridge for `vectorization="async"`. like: an env that `factory` made, which may be closed."""

    def __init__(
        self, like: Any, factory: EnvFactory, num_envs: int, device: torch.device, obs_keys: Sequence[str] | None
    ) -> None:
        super().__init__(like, num_envs, device, obs_keys)
        self._pipes: list[Connection] = []
        self._processes: list[multiprocessing.Process] = []
        self._is_waiting = False  # For answers, which an interrupt or a death can leave unread.
        spec = None
        with contextlib.suppress(Exception):
            spec = cloudpickle.dumps(gymnasium.registry[like.unwrapped.spec.id])
        try:
            for _ in range(num_envs):
                self._start_worker()
            self._ask("make", {row: (factory, row, random.getrandbits(31), spec) for row in range(num_envs)})
        except BaseException:
            self.close()
            raise

    def close_extras(self, **kwargs: Any) -> None:
        """Ask the workers to close their envs, and kill any that does not."""
        for pipe in self._pipes:
            with contextlib.suppress(OSError), pipe:
                pipe.send_bytes(b"")
        for process in self._processes:
            process.join(_SECONDS_TO_CLOSE)
            process.kill()
            process.join()

    def _start_worker(self) -> None:
        # A forked child would inherit CUDA's and OpenMP's state, and could use neither.
        with _spawn_by_default():
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.Process(target=serve, args=(theirs, ParentsModules()), daemon=True)
            process.start()
        theirs.close()
        self._pipes.append(ours)
        self._processes.append(process)

    def _ask(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        if self._is_waiting:
            raise RuntimeError("The workers were interrupted in an earlier call. Make the env again.")
        requests = {row: cloudpickle.dumps((method, own)) for row, own in arguments.items()}
        self._is_waiting, replies = True, []
        try:
            for row, request in requests.items():
                self._pipes[row].send_bytes(request)
            for row in requests:
                replies.append(self._pipes[row].recv_bytes())
        except (EOFError, ConnectionError) as error:
            self._processes[row].join(_SECONDS_TO_CLOSE)
            raise RuntimeError(f"Worker {row} died, with exit code {self._processes[row].exitcode}.") from error
        self._is_waiting = False
        answers = list(map(pickle.loads, replies))
        for row, (result, trace) in zip(requests, answers, strict=True):
            if trace:
                result.add_note(f"In worker {row}:\n{trace}")
                raise result
        return [result for result, _ in answers]


@contextlib.contextmanager
def _spawn_by_default() -> Iterator[None]:
    """Make spawn the default start method. A child is told its parent's, and fails on that of a joblib worker."""
    default = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(default, force=True)

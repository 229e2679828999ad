"""A worker's process: it makes one env, and calls the methods of its `Runner` that the parent names."""

import contextlib
import io
import multiprocessing
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from envs.bridge.worker.factory import EnvFactory
from envs.bridge.worker.modules import ParentsModules
from envs.bridge.worker.runner import Runner, Start
from envs.bridge.worker.seeding import seed_process

_DLPACK_CPU = 1


def serve(pipe: Connection, modules: ParentsModules) -> None:
    """Answer each request with its result and None, or with its error and the traceback.

    The first makes the env, and an empty one closes it.
    """
    # The terminal's signals reach the whole process group, and the trainer needs its envs to finish.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    multiprocessing.current_process().daemon = False  # So that the env may start processes of its own.
    sys.meta_path.insert(0, modules)
    runner = None
    with contextlib.suppress(EOFError, ConnectionError):
        while request := pipe.recv_bytes():
            try:
                method, arguments = pickle.loads(request)
                if runner:
                    reply = _dumps((getattr(runner, method)(*arguments), None))
                else:
                    runner, reply = _make(*arguments), _dumps((None, None))
            except (Exception, SystemExit) as error:
                reply = _dumps((_sendable(error, RuntimeError(repr(error))), traceback.format_exc()))
            pipe.send_bytes(reply)
    if runner:
        runner.close()


def _make(factory: EnvFactory, number: int, seed: int, spec: bytes | None) -> Runner:
    """spec: of the id that the factory makes, which only the parent may have registered."""
    seed_process(seed)
    try:
        env = factory.single()
    except gymnasium.error.UnregisteredEnv:
        if spec is None:
            raise
        known = pickle.loads(spec)
        gymnasium.registry[known.id] = known
        env = factory.single()
    return _InWorker(env, number, reads_masks=factory.reads_masks)


class _InWorker(Runner):
    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Start:
        if seed is not None:
            seed_process(seed)
        return super().reset(seed, options)

    def play(self, action: Any) -> Iterator[Any]:
        results = super().play(action)
        played = next(results)
        if played.terminated or played.truncated:
            played = pickle.loads(_dumps(played))
        return iter([played, *results])

    def _kept(self, info: Any) -> Mapping[str, Any]:
        """What cannot leave the process, such as a lock or a handle of the simulator, leaves as its `repr`."""
        kept = dict(info or {})
        for key, value in kept.items():
            if isinstance(value, Mapping):
                kept[key] = self._kept(value)
            elif not isinstance(value, int | float | str | np.generic | np.ndarray):
                kept[key] = _sendable(value, object.__repr__(value))
        return kept


def _sendable(value: Any, otherwise: Any) -> Any:
    try:
        return pickle.loads(_dumps(value))
    except Exception:
        return otherwise


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Send a simulator's own kind of host array as NumPy's. Those of the usual libraries pickle themselves."""
        kind = type(value)
        is_usual = kind.__module__.startswith(("numpy", "torch", "jax")) or isinstance(value, np.ndarray)
        if not is_usual and hasattr(kind, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CPU:
            return np.array, (np.from_dlpack(value),)
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()

"""Watch an agent's code run, and note on which line it does what a CUDA graph could not repeat."""

import contextlib
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from envs.device.trace import Trace, transfer_by

_ROOT = Path(__file__).parents[2]
_OURS = (f"{_ROOT / 'rl'}/", f"{_ROOT / 'envs'}/")
_LIBRARIES = (f"{Path(torch.__file__).parents[1]}/", f"{sysconfig.get_path('stdlib')}/", "<frozen")
_OPTIMIZERS = f"{Path(torch.optim.__file__).parent}/"
_FACTORIES = {
    *(torch.zeros, torch.ones, torch.full, torch.empty, torch.eye, torch.arange, torch.linspace),
    *(torch.rand, torch.randn, torch.randint, torch.randperm),
}
_CONTAINERS = (list, tuple, dict, set, deque)
_MOST_ITEMS = 64  # Of each container, since all are looked at after every line.
_DOWNLOADS = {Tensor.cpu, Tensor.numpy, Tensor.tolist, Tensor.__array__}


class Watcher:
    """Gathers problems, each with the line of the agent's own code that has it."""

    def __init__(self, agent_class: type) -> None:
        self.problems: dict[str, None] = {}
        self._own_file = getattr(sys.modules.get(agent_class.__module__), "__file__", None)
        self._unplaced: list[tuple[Tensor, str]] = []

    def note(self, line: str, problem: str) -> None:
        self.problems[f"{line}: {problem}"] = None

    def is_users(self, file: str) -> bool:
        return file == self._own_file or not file.startswith(_OURS + _LIBRARIES)

    def line(self) -> str:
        """Return the innermost line of the user's that is running, or else of ours."""
        frames = [frame for frame in _frames() if frame.f_code.co_filename != __file__]
        own = (frame for frame in frames if self.is_users(frame.f_code.co_filename))
        ours = (frame for frame in frames if frame.f_code.co_filename.startswith(_OURS[0]))
        return _place(next(own, None) or next(ours))

    @contextlib.contextmanager
    def construction(self) -> Iterator[None]:
        with _Calls(self, constructing=True):
            yield

    def note_unplaced(self, held: list[Tensor]) -> None:
        """After the construction: of the tensors that were made with no device, those that are kept matter."""
        for tensor, line in self._unplaced:
            if any(tensor is each for each in held):
                self.note(line, "makes a tensor with no device. Add device=context.device.")

    @contextlib.contextmanager
    def iteration(self, agent: object) -> Iterator["LocatedTrace"]:
        with _HostState(self, agent).watched(), _Calls(self, constructing=False), LocatedTrace(self) as trace:
            yield trace


class LocatedTrace(Trace):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher
        self.lines: list[str] = []  # For each of `calls`.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # On the CPU torch's optimizers count on the host. Whether they would on a GPU is checked apart.
        if any(frame.f_code.co_filename.startswith(_OPTIMIZERS) for frame in _frames()):
            return func(*args, **kwargs or {})
        self.lines.append(self._watcher.line())
        if problem := transfer_by(func, args):
            self._watcher.note(self.lines[-1], f"{problem}.")
        return super().__torch_dispatch__(func, types, args, kwargs)


class _Calls(TorchFunctionMode):
    """Sees what on the CPU is no operator at all."""

    def __init__(self, watcher: Watcher, *, constructing: bool) -> None:
        super().__init__()
        self._watcher, self._constructing = watcher, constructing

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        watcher, caller = self._watcher, sys._getframe(1)
        result = func(*args, **kwargs or {})
        if func in _DOWNLOADS and not self._constructing:
            watcher.note(watcher.line(), "copies a tensor to the host.")
        elif func in _FACTORIES and "device" not in (kwargs or {}) and watcher.is_users(caller.f_code.co_filename):
            if self._constructing:
                watcher._unplaced.append((result, _place(caller)))
            else:
                watcher.note(_place(caller), "makes a tensor with no device. Add device=self.context.device.")
        return result


class _HostState:
    """Finds the lines that change what lives in Python, by looking after each."""

    def __init__(self, watcher: Watcher, agent: object) -> None:
        self._watcher, self._agent = watcher, agent
        self._alive: list[Tensor] = []  # So that no tensor takes another's id.
        self._last = self._look()
        self._changed_at: dict[str, str] = {}
        self._running: list[str] = []  # The line of each of the user's functions that is under way.

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        before, debugger = self._last, sys.gettrace()
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(debugger)
        for name, line in self._changed_at.items():
            # A new item shows as a change in its container.
            if before.get(name) == self._last.get(name) or (name.endswith("]") and name not in before):
                continue
            if name.endswith("random"):
                problem = f"draws from {name}, which a graph freezes and a checkpoint lacks. Use torch.rand."
            elif isinstance(self._last.get(name), _Identity):
                problem = f"binds {name} to a new tensor. Make it in __init__, and change it in place with .copy_()."
            else:
                problem = (
                    f"changes {name} on the host, which a graph skips and a checkpoint lacks. Keep it in a tensor."
                )
            self._watcher.note(line, problem)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._watcher.is_users(frame.f_code.co_filename):
            return None
        self._compare()
        self._running.append(_place(frame))
        return self._step

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._compare()
        self._running[-1:] = [] if event == "return" else [_place(frame)]
        return self._step

    def _compare(self) -> None:
        before, self._last = self._last, self._look()
        for name in before.keys() | self._last.keys() if self._running else ():
            if before.get(name) != self._last.get(name):
                self._changed_at[name] = self._running[-1]

    def _look(self) -> dict[str, Any]:
        _, words, position, *_ = np.random.get_state()
        found = {"random": hash(random.getstate()), "numpy.random": (np.asarray(words).tobytes(), position)}
        for name, value in vars(self._agent).items():
            found |= dict(self._describe(f"self.{name}", value, {id(self._agent)}))
        return found

    def _describe(self, name: str, value: Any, above: set[int]) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Tensor):
            self._alive.append(value)
            yield name, _Identity(id(value))
        elif isinstance(value, bool | int | float | str | None):
            yield name, repr(value)
        elif isinstance(value, np.ndarray):
            yield name, value.tobytes()
        elif isinstance(value, np.random.Generator):
            yield name, str(value.bit_generator.state)
        elif id(value) not in above:
            if isinstance(value, _CONTAINERS):
                yield name, len(value)
            for key, item in self._contents(value).items():
                yield from self._describe(name + key, item, above | {id(value)})

    def _contents(self, value: Any) -> dict[str, Any]:
        """Return what is within a container or an object of the user's, by the suffix that names it."""
        if isinstance(value, _CONTAINERS):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return {f"[{key!r}]": item for key, item in islice(items, _MOST_ITEMS)}
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
        is_users = file and self._watcher.is_users(file)
        return {f".{key}": item for key, item in getattr(value, "__dict__", {}).items() if is_users}


class _Identity(int):
    """A tensor's `id`."""


def _frames() -> Iterator[FrameType]:
    """Yield the frames from here out to the trainer's."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = None if frame.f_code.co_filename.endswith("rl/training/trainer.py") else frame.f_back


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"

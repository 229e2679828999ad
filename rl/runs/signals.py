"""Turns each signal that would end the process into a request to save and stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

_ALWAYS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
# These are left alone if they are ignored, as under `nohup`, or if a user's code has a handler for them.
_IF_DEADLY = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGALRM, signal.SIGXCPU)
# Not two, because launchers often pass on a signal that the process has already had.
_SIGNALS_TO_HURRY = 3


class Requests:
    """The requests to stop or save that this process has had. A run acts on them between iterations."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.save = False  # Save, and keep training.
        self.on_signal: Callable[[], None] = lambda: None
        self._other_reasons: list[Callable[[], bool]] = []

    def should_stop(self) -> bool:
        return any(reason() for reason in tuple(self._other_reasons)) or bool(self.received)

    def _receive(self, number: int, _: object) -> None:
        self.received.append(number)
        self.on_signal()
        if number in _ALWAYS and sum(each in _ALWAYS for each in self.received) >= _SIGNALS_TO_HURRY:
            raise KeyboardInterrupt

    def _receive_notice(self, *_: object) -> None:
        self.save = True


_active: list[Requests] = []


@contextmanager
def stop_requests(also: Callable[[], bool] = lambda: False) -> Iterator[Requests]:
    """Take over the signals, unless an enclosing block has. Within this one, `also` can ask to stop too."""
    with nullcontext(_active[0]) if _active else _taking_signals() as requests:
        requests._other_reasons.append(also)
        try:
            yield requests
        finally:
            requests._other_reasons.remove(also)


@contextmanager
def _taking_signals() -> Iterator[Requests]:
    requests = Requests()
    if threading.current_thread() is not threading.main_thread():  # Python gives signals to no other.
        yield requests
        return
    previous = {number: signal.getsignal(number) for number in (*_ALWAYS, *_IF_DEADLY)}
    for number, handler in previous.items():
        if number == signal.SIGTERM and _is_submitits(handler):
            # Slurm sends it before a preemption. A job that ended now would count as done, and not be requeued.
            signal.signal(number, requests._receive_notice)
        elif number in _ALWAYS or handler in (signal.SIG_DFL, _do_nothing) or _is_submitits(handler):
            signal.signal(number, requests._receive)
    _active.append(requests)
    try:
        yield requests
    finally:
        _active.clear()
        for number, handler in previous.items():
            if handler is not None:
                signal.signal(number, handler)
    # Submitit requeues a job from its handler, which can now run without loss.
    for number in {signal.SIGUSR1, signal.SIGUSR2}.intersection(requests.received):
        if callable(previous[number]):
            signal.raise_signal(number)


def outlive_signals() -> None:
    """Ignore signals in a worker between its jobs. If one ended it, joblib would kill the others as they save."""
    for number in (*_ALWAYS, *_IF_DEADLY):
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _do_nothing)


def is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True


def _do_nothing(*_: object) -> None:
    """A handler that ignores the signal. Unlike SIG_IGN, a child process does not inherit it."""


def _is_submitits(handler: Any) -> bool:
    return str(getattr(handler, "__module__", "")).startswith("submitit.")

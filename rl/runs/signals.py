"""Ctrl-C, SIGTERM and a scheduler's SIGUSR2 as a request to stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Not two, because launchers often pass on a signal that the process has already had.
_SIGNALS_TO_ABORT = 3


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a signal has come, so that work can end at a point of its choosing."""
    received: list[int] = []

    def receive(number: int, _: object) -> None:
        received.append(number)
        if len(received) >= _SIGNALS_TO_ABORT:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, receive) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    # Submitit requeues a job from its handler, which can now run without loss.
    if signal.SIGUSR2 in received and callable(previous[signal.SIGUSR2]):
        signal.raise_signal(signal.SIGUSR2)

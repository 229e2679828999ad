"""Ctrl-C and SIGTERM as a request to stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Not two, because launchers often pass on a signal that the process has already had.
_SIGNALS_TO_ABORT = 3


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a signal has come, so that work can end at a point of its choosing."""
    received = 0

    def receive(*_: object) -> None:
        nonlocal received
        received += 1
        if received >= _SIGNALS_TO_ABORT:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, receive) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: received > 0
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""End a process that waits for ever for a lost rank."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOOKS = 0.5


class Watchdog:
    """Exits with `message` if a watched block takes more than `seconds`.

    NCCL's own timeout does not cover an exchange inside a CUDA graph. If a rank is lost there, the others' kernels spin
    for ever, and no exception can reach a thread that waits for them. A checkpoint appears whole or not at all, so
    exiting at any point loses none.
    """

    def __init__(self, seconds: float, message: str) -> None:
        self._seconds, self._message = seconds, message
        self._deadlines: list[float] = []
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._deadlines.append(time.monotonic() + self._seconds)
        try:
            yield
        finally:
            self._deadlines.pop()

    def _watch(self) -> None:
        while not any(time.monotonic() > deadline for deadline in tuple(self._deadlines)):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            print(self._message, file=sys.stderr, flush=True)
        finally:
            os._exit(1)

"""Printing that cannot end a run."""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress


def outlive_terminal() -> None:
    """From now on, drop what cannot be printed: the terminal may close, a pipe break, or a log's disk fill.

    `logging` would do that for our own messages, but not for tqdm's, nor for a `print` in a user's env or callback.
    """
    for stream in (sys.stdout, sys.stderr):
        for name in ("write", "flush"):
            if not isinstance(method := getattr(stream, name), functools.partial):
                setattr(stream, name, functools.partial(_ignoring_failure, method))


def job_name() -> str | None:
    """Return the name of the sweep's job that is printing. With `launcher=together`, each has a thread of its name."""
    thread = threading.current_thread()
    return None if thread is threading.main_thread() else thread.name


def _ignoring_failure(method: Callable[..., object], *text: str) -> int:
    with suppress(OSError):
        method(*text)
    return sum(map(len, text))

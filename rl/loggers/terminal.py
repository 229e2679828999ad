"""What is printed: whose it is, and that it can fail without ending a run."""

import sys
import threading
from contextlib import suppress
from typing import Any, TextIO


def outlive_terminal() -> None:
    """From now on, drop what cannot be printed: the terminal may close, a pipe break, or a log's disk fill."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Forgiving):
            setattr(sys, name, _Forgiving(stream))


def job_name() -> str | None:
    """With `launcher=together`, each job has a thread of its name."""
    thread = threading.current_thread()
    return None if thread is threading.main_thread() else thread.name


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

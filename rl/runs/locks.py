"""File locks. The system releases one when its process ends, so a kill leaves none behind."""

import fcntl
import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_log = logging.getLogger(__name__)


@contextmanager
def lock(path: Path, *, wait: bool) -> Iterator[bool]:
    """Yield whether the file system has locks. Without `wait`, raises `BlockingIOError` if another holds this one."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        except BlockingIOError:
            raise
        except OSError as error:
            _warn_once(path.parent, error.strerror)
            is_held = False
        yield is_held


@functools.cache
def _warn_once(directory: Path, cause: str) -> None:
    _log.warning("%s cannot be locked (%s). Take care that no two processes write the same run.", directory, cause)

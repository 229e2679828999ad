"""A cache on disk for whatever is slow to build. Processes can share it, and it is safe to delete."""

import contextlib
import fcntl
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple


class BuildError(RuntimeError):
    """Native code cannot be compiled or loaded on this machine. The message says what to do."""


class Source(NamedTuple):
    """What to compile."""

    title: str  # For messages.
    files: Mapping[str, str]  # Each file's text, by its name.
    main: str  # The file that includes the others.


class CacheEntry:
    """A file that holds what `make` returns. The repr of `key` must tell it from every other of that `name`.

    doing: what to print while `make` runs.
    """

    def __init__(self, name: str, key: object, make: Callable[[], bytes], *, doing: str) -> None:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        folder = Path(os.environ.get("RESIDENT_RL_CACHE") or user_cache / "resident-rl").expanduser().absolute()
        self._path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}-{name}"
        self._checksum = Path(f"{self._path}.sha256")
        self._make, self._doing = make, doing

    def is_built(self) -> bool:
        """Whether the file is there and whole. Loading a truncated library would kill the process."""
        try:
            return self._checksum.read_bytes() == _digest(self._path.read_bytes())
        except FileNotFoundError:
            return False

    def get(self) -> Path:
        """Return the file's path, after building it if no process has."""
        try:
            if not self.is_built():
                self._build()
        except OSError as error:
            remedy = "Set RESIDENT_RL_CACHE to another folder."
            raise BuildError(f"Cannot use {self._path.parent}: {error.strerror}. {remedy}") from None
        return self._path

    def _build(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with Path(f"{self._path}.lock").open("w") as lock:
            # Some network file systems have no locks. The lock only saves work: the writes are atomic without it.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.is_built():
                print(f"{self._doing} (once; the result is kept in {self._path.parent})", file=sys.stderr, flush=True)
                content = self._make()
                _write_atomically(self._path, content)
                _write_atomically(self._checksum, _digest(content))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _write_atomically(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

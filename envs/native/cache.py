"""The kernel's sources, and the cache of what has been built from them."""

import fcntl
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from envs.atari.kernel.layout import checks_header


class BuildError(RuntimeError):
    """The emulator cannot be compiled or loaded on this machine. The message says what to do."""


def sources() -> dict[str, str]:
    """Return every source file's text by its name."""
    files = sorted((Path(__file__).parents[1] / "atari/kernel").iterdir())
    texts = {file.name: file.read_text(encoding="utf-8") for file in files if file.suffix in (".h", ".cpp", ".cu")}
    return {**texts, "layout_checks.h": checks_header()}


def cache_path(name: str, key: Iterable[str]) -> Path:
    """Return where the cache keeps what is made from the kernel's sources and `key`."""
    digest = hashlib.sha256(repr([sources(), list(key)]).encode()).hexdigest()[:24]
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = Path(os.environ.get("RESIDENT_RL_CACHE") or user_cache / "resident-rl").expanduser().absolute()
    return folder / f"{digest}-{name}"


def is_intact(path: Path) -> bool:
    """Whether a file of the cache is there and whole. Loading a library that is cut short would kill the process."""
    try:
        return _checksum_path(path).read_bytes() == _checksum(path.read_bytes())
    except FileNotFoundError:
        return False


def cached(name: str, key: Iterable[str], make: Callable[[], bytes], *, doing: str) -> Path:
    """Return the file that holds what `make` returns, calling it only if no process has for this source and `key`."""
    path = cache_path(name, key)
    folder = path.parent
    try:
        if is_intact(path):
            return path
        folder.mkdir(parents=True, exist_ok=True)
        with path.with_name(f"{path.name}.lock").open("w") as lock:
            _wait_for(lock.fileno())
            if not is_intact(path):
                print(f"{doing} (once; the result is kept in {folder})", file=sys.stderr, flush=True)
                content = make()
                _publish(path, content)
                _publish(_checksum_path(path), _checksum(content))
    except OSError as error:
        raise BuildError(f"Cannot use {folder}: {error.strerror}. Set RESIDENT_RL_CACHE to another folder.") from None
    return path


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _wait_for(lock: int) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError:
        return  # Some network file systems have no locks. The lock only saves work: publishing is atomic without it.


def _publish(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

"""Writes that survive a kill or a power cut, and reads that notice damage."""

import errno
import io
import itertools
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

_LABEL = b"crc32:"
_COMMENT_BYTES = len(_LABEL) + 8
_FOLDER = 0x10


class DamagedFileError(Exception):
    """A file is missing, cut short or altered."""


class WriteError(OSError):
    """A run's own file could not be written. Any other `OSError`, such as an env's, is handled differently."""


@contextmanager
def writing() -> Iterator[None]:
    """Raise a block's `OSError` as a `WriteError`."""
    try:
        yield
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error)) from error


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """Replace `path`, so that a reader finds either all of the old content or all of the new."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def publish(source: Path, destination: Path) -> None:
    """Rename a finished file or directory, and flush the rename to the disk."""
    source.replace(destination)
    directory = os.open(destination.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync a directory.
            raise
    finally:
        os.close(directory)


def put_aside(path: Path) -> Path:
    """Rename `game.gif` to the first free one of `game.1.gif`, `game.2.gif` and so on, and return that."""
    names = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def save_tensors(path: Path, data: Any) -> None:
    """Like `torch.save`, but atomic, and with a checksum of the whole file."""
    # Writing to a file itself, torch reports a full disk as "unexpected pos".
    buffer = io.BytesIO()
    torch.save(data, buffer)
    # The archive's own checksums leave out its headers. Ours goes in its comment, whose length comes last.
    buffer.seek(-2, io.SEEK_END)
    buffer.write(_COMMENT_BYTES.to_bytes(2, "little"))
    buffer.write(_comment(buffer.getbuffer()))
    write_atomically(path, buffer.getbuffer())


def verify_tensors(path: Path) -> None:
    """Test the checksums, which `torch.load` ignores."""
    try:
        data = memoryview(path.read_bytes())
        content, comment = data[:-_COMMENT_BYTES], bytes(data[-_COMMENT_BYTES:])
        is_intact = comment == _comment(content) if comment.startswith(_LABEL) else _members_are_intact(path)
    except PermissionError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedFileError(f"{path} cannot be read ({error})") from error
    if not is_intact:
        raise DamagedFileError(f"{path} fails its checksum")


def _comment(content: memoryview) -> bytes:
    return b"%b%08x" % (_LABEL, zlib.crc32(content))


def _members_are_intact(path: Path) -> bool:
    """Check a file of an earlier format. Torch reads a member that is marked as a folder as arbitrary bytes."""
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is None and not any(member.external_attr & _FOLDER for member in archive.infolist())


def load_tensors(path: Path) -> Any:
    """Load a file onto the CPU. No code in it is run."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError) as error:
        raise DamagedFileError(f"{path} is not a file of tensors") from error

"""Writes that survive a kill or a power cut, and reads that notice damage."""

import io
import os
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch


class DamagedFileError(Exception):
    """A file is missing, cut short or altered."""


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
    """Rename a finished file or directory, and wait until the disk knows."""
    source.replace(destination)
    directory = os.open(destination.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def save_tensors(path: Path, data: Any) -> None:
    # Writing to a file itself, torch reports a full disk as "unexpected pos".
    buffer = io.BytesIO()
    torch.save(data, buffer)
    write_atomically(path, buffer.getbuffer())


def verify_tensors(path: Path) -> None:
    """Test the checksums that `torch.save` writes and `torch.load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            altered = archive.testzip()
    except PermissionError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedFileError(f"{path} cannot be read ({error})") from error
    if altered:
        raise DamagedFileError(f"{path} fails its checksum")


def load_tensors(path: Path) -> Any:
    """Load a file onto the CPU. No code in it is run."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError) as error:
        raise DamagedFileError(f"{path} is not a file of tensors") from error

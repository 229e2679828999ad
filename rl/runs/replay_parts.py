"""A replay's rows on disk, in parts that are compressed with Zstandard.

A part is a `.pt` file that maps each column's name to the `shape`, `dtype` and `zstd` bytes of some of its rows.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import zstandard
from torch import Tensor

from rl.device.memory import return_freed_host_memory
from rl.files import load_tensors, save_tensors

# Saving and loading hold a few parts in memory, whatever the size of the replay.
_PART_BYTES = 2**24
# One env's frames lie `num_envs` rows apart. A window as large as a part finds them without reordering the rows.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(3, window_log=24)


def count_parts(columns: dict[str, Tensor]) -> int:
    return len(_part_starts(columns))


def part_paths(directory: Path, count: int) -> list[Path]:
    return [directory / f"replay_{number:05d}.pt" for number in range(count)]


def write_parts(directory: Path, columns: dict[str, Tensor]) -> None:
    starts, compressor = _part_starts(columns), zstandard.ZstdCompressor(compression_params=_COMPRESSION)
    for start, path in zip(starts, part_paths(directory, len(starts)), strict=True):
        part = {name: _compressed(column[start : start + starts.step], compressor) for name, column in columns.items()}
        save_tensors(path, part)
        return_freed_host_memory()


def read_part(path: Path) -> dict[str, Tensor]:
    """Return a part's rows by column. Checkpoints before format 5 hold them uncompressed."""
    return {
        name: rows if isinstance(rows, Tensor) else _decompressed(rows) for name, rows in load_tensors(path).items()
    }


def fill_from_parts(paths: list[Path], columns: dict[str, Tensor]) -> None:
    filled = dict.fromkeys(columns, 0)
    for path in paths:
        for name, rows in read_part(path).items():
            columns[name][filled[name] : filled[name] + len(rows)] = rows
            filled[name] += len(rows)
        return_freed_host_memory()
    if any(filled[name] != len(column) for name, column in columns.items()):
        raise ValueError("the replay has another capacity")


def _part_starts(columns: dict[str, Tensor]) -> range:
    if not columns:
        return range(0)
    rows_per_part = max(1, _PART_BYTES // sum(column[:1].nbytes for column in columns.values()))
    return range(0, max(map(len, columns.values())), rows_per_part)


def _compressed(rows: Tensor, compressor: zstandard.ZstdCompressor) -> dict[str, Any]:
    data = bytearray(compressor.compress(_bytes_of(rows.cpu().contiguous()).data))
    return {"shape": list(rows.shape), "dtype": rows.dtype, "zstd": torch.frombuffer(data, dtype=torch.uint8)}


def _decompressed(stored: dict[str, Any]) -> Tensor:
    rows = torch.empty(stored["shape"], dtype=stored["dtype"])
    _bytes_of(rows)[:] = np.frombuffer(zstandard.decompress(stored["zstd"].numpy()), np.uint8)
    return rows


def _bytes_of(rows: Tensor) -> np.ndarray:
    """Return a flat view of a contiguous tensor's bytes."""
    # A view of another dtype needs a last stride of 1, which a single row of a record's field lacks.
    return rows.unsqueeze(-1).view(torch.uint8).flatten().numpy()

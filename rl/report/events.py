"""Read the scores in a run's event files.

TensorBoard's own reader takes seconds for a long run. This searches for the bytes that protobuf writes for our events.
"""

import re
import struct
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

# A record is its length and a checksum, an event, and another checksum.
_LENGTH, _HEADER_BYTES, _FOOTER_BYTES = struct.Struct("<Q"), 12, 4
# An event begins with its time, a tag and 8 bytes. The step follows as a tag and a varint.
_STEP_OFFSET, _STEP_BYTES = 10, 9
_START = b":\x02\x08\x01"  # What an event ends with if a process begins at its step.


def read_tables(directory: Path, groups: Sequence[tuple[str, ...]]) -> list[np.ndarray]:
    """Return [points, 1 + tags] for each group of tags: the step and the values of each event that has them all.

    What a later process played again counts once, and a record that a kill cut short not at all.
    """
    tables = [np.empty((0, 1 + len(tags))) for tags in groups]
    for path in sorted(directory.glob("events.out.tfevents.*")):
        data = path.read_bytes()
        bounds = _record_bounds(data)
        steps = _steps(data, bounds[:-1])
        # A process marks its start once, after the file's version.
        if len(steps) > 1 and data[bounds[1] : bounds[2] - _FOOTER_BYTES].endswith(_START):
            tables = [points[points[:, 0] < steps[1]] for points in tables]
        values = {tag: _scalars(data, bounds, tag) for tag in set(chain(*groups))}
        for index, tags in enumerate(groups):
            table = np.column_stack([steps, *(values[tag] for tag in tags)])
            tables[index] = np.concatenate([tables[index], table[~np.isnan(table).any(axis=1)]])
    return tables


def _record_bounds(data: bytes) -> np.ndarray:
    """Return where each whole record begins, and where the last one ends."""
    bounds, end, size = [0], 0, len(data)
    while end + _HEADER_BYTES <= size:
        (length,) = _LENGTH.unpack_from(data, end)
        end += _HEADER_BYTES + length + _FOOTER_BYTES
        if end > size or not length:  # A power cut can leave zeros.
            break
        bounds.append(end)
    return np.array(bounds)


def _steps(data: bytes, starts: np.ndarray) -> np.ndarray:
    """A varint has seven bits in each byte, lowest first. The eighth is set in all but its last."""
    digits = _bytes_at(data, starts + _HEADER_BYTES + _STEP_OFFSET, _STEP_BYTES).astype(np.int64)
    is_last = digits < 0x80
    is_within = is_last.cumsum(axis=1) - is_last == 0
    return (((digits & 0x7F) * is_within) << 7 * np.arange(_STEP_BYTES)).sum(axis=1)


def _scalars(data: bytes, bounds: np.ndarray, tag: str) -> np.ndarray:
    """Return each record's value, or NaN."""
    mark = re.compile(re.escape(b"\n%c%b\x15" % (len(tag.encode()), tag.encode())))
    places = np.array([match.end() for match in mark.finditer(data, 0, bounds[-1])], np.int64)
    values = np.full(len(bounds) - 1, np.nan)
    values[np.searchsorted(bounds, places) - 1] = _bytes_at(data, places, 4).view("<f4")[:, 0]
    return values


def _bytes_at(data: bytes, places: np.ndarray, count: int) -> np.ndarray:
    return np.frombuffer(data, np.uint8).take(places[:, None] + np.arange(count), mode="clip")

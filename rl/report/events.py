"""Read the scores in a run's event files. TensorBoard's own reader takes seconds for a long run."""

import struct
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

# A record is its length and a checksum, an event, and another checksum.
_HEADER, _FOOTER = struct.Struct("<Q4x"), 4
_FLOAT = struct.Struct("<f")


def read_curve(directory: Path, tags: tuple[str, ...]) -> np.ndarray:
    """Return [points, 1 + tags]: the step and the values of each event that has all of `tags`.

    What a later process played again counts once, and a record that a kill cut short not at all.
    """
    # How protobuf writes a tag that a scalar follows. Searching is ten times quicker than visiting every value.
    marks = [b"\n%c%b\x15" % (len(tag), tag.encode()) for tag in tags]
    points: list[tuple[float, ...]] = []
    event = Event()
    for path in sorted(directory.glob("events.out.tfevents.*")):
        data, end = path.read_bytes(), -_FOOTER
        while (start := end + _FOOTER + _HEADER.size) <= len(data):
            end = start + _HEADER.unpack_from(data, start - _HEADER.size)[0]
            if end > len(data):
                break
            record = data[start:end]
            try:
                event.ParseFromString(record)
            except DecodeError:
                break
            values = [record.partition(mark)[2] for mark in marks]
            if all(values):
                points.append((event.step, *[_FLOAT.unpack_from(value)[0] for value in values]))
            elif event.session_log.status == SessionLog.START:
                points = [point for point in points if point[0] < event.step]
    return np.array(points).reshape(-1, 1 + len(tags))

"""Writes an episode as an MP4, a GIF or a folder of PNG files."""

import importlib.util
import io
import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rl.errors import UserError, missing_extra
from rl.evaluation.viewing import Viewer, enlarged_size
from rl.files import publish, put_aside, write_atomically

# Sharper than the default quality. Without the colour space, a player would guess it from the size.
_H264 = {"crf": "18", "colorspace": "smpte170m"}
# GIF counts in hundredths of a second, and browsers slow down a frame that lasts less than two.
_LEAST_HUNDREDTHS = 2


class Writer(Viewer):
    """A viewer that writes to `path`. Making one refuses a path that cannot work, and writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self.count = path, 0

    def finish(self) -> Iterator[str]:
        """Complete what is written. Yield a line on each thing done."""
        raise NotImplementedError


class Frames(Writer):
    """One PNG file a step."""

    def __init__(self, path: Path) -> None:
        if path.exists() and (path.is_file() or any(path.iterdir())):
            raise UserError(f"--frames {path} is in use. Name a new or empty directory.")
        super().__init__(path)

    def add(self, frame: Image.Image, fps: float) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        frame.save(self.path / f"{self.count:06d}.png")
        self.count += 1

    def finish(self) -> Iterator[str]:
        yield f"Wrote {self.count} frames to {self.path}"


class Video(Writer):
    """One file, encoded in memory. An earlier file of its name is put aside only once the new one is on the disk."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise UserError(f"--video {path} must name a file in a directory that exists and can be written to.")
        super().__init__(path)
        self._encoded = io.BytesIO()

    def finish(self) -> Iterator[str]:
        self._flush()
        write_atomically(new := self.path.with_name(f"{self.path.name}.new"), self._encoded.getbuffer())
        earlier = put_aside(self.path) if self.path.exists() else None
        publish(new, self.path)
        if earlier:
            yield f"The earlier {self.path} is now {earlier}"
        yield f"Wrote {self.count} steps to {self.path}"

    def _flush(self) -> None:
        """Complete `_encoded`."""
        raise NotImplementedError


class Gif(Video):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._frames: list[Image.Image] = []

    def add(self, frame: Image.Image, fps: float) -> None:
        self._frames.append(frame.quantize())
        self._hundredths = max(100 / fps, _LEAST_HUNDREDTHS)
        self.count += 1

    def _flush(self) -> None:
        # Rounding each frame's end, and not its length, keeps the mean rate exact.
        milliseconds = 10 * np.diff((np.arange(self.count + 1) * self._hundredths).round())
        first, *others = self._frames
        first.save(self._encoded, "GIF", save_all=True, append_images=others, duration=milliseconds.tolist(), loop=0)


class Mp4(Video):
    """H.264 as browsers play it. That has one colour for 2x2 pixels, so small frames are enlarged."""

    def __init__(self, path: Path) -> None:
        if not importlib.util.find_spec("av"):
            raise missing_extra("Writing MP4", "video")
        super().__init__(path)

    def add(self, frame: Image.Image, fps: float) -> None:
        import av

        pixels = np.asarray(frame.resize(enlarged_size(frame), Image.Resampling.NEAREST))
        pixels = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], mode="edge")
        if not self.count:
            self._file: Any = av.open(self._encoded, "w", format="mp4")
            self._stream = self._file.add_stream("libx264", Fraction(fps).limit_denominator(1001), _H264)
            self._stream.height, self._stream.width, self._stream.pix_fmt = *pixels.shape[:2], "yuv420p"
        self._file.mux(self._stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        self.count += 1

    def _flush(self) -> None:
        self._file.mux(self._stream.encode())
        self._file.close()


def video_writer(path: Path) -> Video:
    """Return the writer for a file's suffix."""
    if not (kind := {".mp4": Mp4, ".gif": Gif}.get(path.suffix.lower())):
        raise UserError(f"--video {path} must name a .mp4 or a .gif file.")
    return kind(path)

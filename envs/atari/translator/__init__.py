"""A small compiler from a ROM to C++: `decode`, `analyse`, `emit`. `kernel/translated.h` is what its output runs on."""

import numpy as np

from envs.atari.translator.analyse import analyse
from envs.atari.translator.decode import Image
from envs.atari.translator.emit import emit


def translate(content: bytes, cartridge: str, profile: np.ndarray, frames: int) -> str:
    """Return the source of a ROM's program. `profile` has a `Site` for each offset, from so many `frames` of play."""
    image = Image(content, cartridge)
    return emit(image, analyse(image, profile, frames))

"""Animations of play."""

import io

from PIL import Image

# GIF counts in hundredths of a second. This is the nearest to the console's speed at a frame skip of 4.
_MILLISECONDS_PER_STEP = 70


def encode_gif(clip: list[Image.Image]) -> bytes:
    buffer = io.BytesIO()
    clip[0].save(buffer, "GIF", save_all=True, append_images=clip[1:], duration=_MILLISECONDS_PER_STEP, loop=0)
    return buffer.getvalue()

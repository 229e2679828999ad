"""Independent seeds for each use, from the run's one seed."""

from zlib import crc32

import numpy as np


def derive_seed(seed: int, purpose: str) -> int:
    """Return a 31-bit seed. Envs that add their index to it do not collide with those of a neighbouring `seed`."""
    return int(np.random.SeedSequence([seed, crc32(purpose.encode())]).generate_state(1)[0]) >> 1

"""What a seed reaches beside `reset(seed=)`: an env's spaces and the global generators."""

import random
import sys
from typing import Any

import gymnasium
import numpy as np

from envs.bridge.worker.layers import all_layers


def seed_host_generators(seed: int) -> None:
    """Seed the global generators of Python and NumPy."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def seed_process(seed: int) -> None:
    """Seed every global generator of a worker: torch's too, if the env has imported it."""
    seed_host_generators(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def seed_spaces(env: Any, seed: int) -> None:
    """Give each space of an env and of its wrappers a seed of its own."""
    seeds = random.Random(seed)
    for layer in all_layers(env):
        for name in ("action_space", "observation_space"):
            if isinstance(space := getattr(layer, name, None), gymnasium.Space):
                space.seed(seeds.getrandbits(31))

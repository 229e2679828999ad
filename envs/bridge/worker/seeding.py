"""What a seed reaches beside `reset(seed=)`: an env's `np_random`, its spaces and the global generators."""

import random
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.seeding import np_random
from gymnasium.vector import VectorEnv

from envs.bridge.worker.layers import all_layers, held_envs


def seed_host_generators(seed: int) -> None:
    """Seed the global generators of Python and NumPy."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def seed_process(seed: int) -> None:
    """Seed every global generator of a worker: torch's too, if the env has imported it."""
    seed_host_generators(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def seed_env(env: Any, seed: int) -> None:
    """Seed `np_random` as `super().reset(seed=seed)` does, which many envs forget, and give each space its own seed."""
    for number, each in enumerate(held_envs(env) or [env]):
        inner = each.unwrapped
        # Gymnasium has no seed for a generator that the env put there itself, and that one stands.
        is_own = getattr(inner, "_np_random", None) is not None and inner._np_random_seed in (None, -1)
        if isinstance(inner, gymnasium.Env | VectorEnv) and not is_own:
            inner._np_random, inner._np_random_seed = np_random(int(seed) + number)
    seeds = random.Random(seed)
    for layer in all_layers(env):
        for name in ("action_space", "observation_space"):
            if isinstance(space := getattr(layer, name, None), gymnasium.Space):
                space.seed(seeds.getrandbits(31))

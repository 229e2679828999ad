"""Make a seed reach the randomness that an env draws from besides the generator that Gymnasium seeds."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from envs.bridge.worker.layers import all_layers

# NumPy takes 128 bits from the system for a generator that is given no seed. People choose smaller ones.
_LARGEST_CHOSEN_SEED = 2**64
_SEARCH_DEPTH = 2
_PYTHONS_SEED = random.Random.seed


def seed_host_generators(seed: int) -> None:
    """Seed the global generators of Python and NumPy."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def seed_process(seed: int) -> None:
    """Seed every global generator of a worker."""
    seed_host_generators(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextmanager
def repeatable_entropy() -> Iterator[None]:
    """Let generators that are made with no seed take one from Python's global generator, and not from the system."""
    source: Any = np.random.bit_generator
    python: Any = random.Random
    before = source.randbits, python.seed
    source.randbits, python.seed = random.getrandbits, _seed_from_global
    try:
        yield
    finally:
        source.randbits, python.seed = before


def seed_extras(env: Any, seed: int) -> None:
    """Seed the spaces of an env's layers, and the generators that they made with no seed."""
    fresh = random.Random(seed)
    for layer in all_layers(env):
        if isinstance(layer, gymnasium.Env):
            _ = layer.np_random  # Made now, it is seeded below even if the env's `reset` drops its seed.
        if _has_old_seed_method(layer):
            layer.seed(fresh.getrandbits(31))
        for name in ("action_space", "observation_space"):
            if isinstance(space := getattr(layer, name, None), gymnasium.Space):
                space.seed(fresh.getrandbits(31))
        for bits in _unseeded_generators(layer, _SEARCH_DEPTH):
            bits.state = type(bits)(fresh.getrandbits(63)).state


def is_envpool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__)


def pool_maker(pool: Any) -> Callable[[int], Any]:
    """Return what makes an EnvPool anew for a seed, since it takes none later. Its own seeds still count."""
    kind, spec = type(pool), pool.spec
    rendering = {name: value for name, value in vars(pool).items() if name.startswith("_render")}

    def make(seed: int) -> Any:
        first, *each = ((own + seed) % 2**30 for own in (spec.config.seed, *spec.config.env_seed))
        made = kind(type(spec)(spec.config._replace(seed=first, env_seed=each)))
        vars(made).update(rendering)
        return made

    return make


def _seed_from_global(generator: random.Random, a: Any = None, version: int = 2) -> None:
    _PYTHONS_SEED(generator, random.getrandbits(128) if a is None else a, version)


def _has_old_seed_method(layer: Any) -> bool:
    """Old `gym` seeded through a method, which many envs still have. ALE's has another meaning."""
    is_single = isinstance(layer, gymnasium.Env) and not isinstance(layer, gymnasium.vector.VectorEnv)
    return (
        is_single and callable(getattr(type(layer), "seed", None)) and not type(layer).__module__.startswith("ale_py")
    )


def _unseeded_generators(owner: Any, depth: int) -> Iterator[np.random.BitGenerator]:
    for value in getattr(owner, "__dict__", {}).values():
        if isinstance(value, np.random.Generator | np.random.RandomState):
            bits: Any = value._bit_generator  # type: ignore[union-attr]
            entropy = getattr(bits.seed_seq, "entropy", 0)
            if isinstance(entropy, int) and entropy > _LARGEST_CHOSEN_SEED:
                yield bits
        elif depth > 1 and not callable(value) and not isinstance(value, gymnasium.Env | type(sys)):
            yield from _unseeded_generators(value, depth - 1)

"""Scopes of the global generators do not disturb each other."""

import random

import numpy as np
import torch

from rl.device.seeds import RngScope, seed_generators


def draw(device):
    return random.random(), np.random.rand(), torch.rand(1).item(), torch.rand(1, device=device).item()


def plain_draws(seed, device):
    seed_generators(seed, device)
    return [draw(device) for _ in range(3)]


def test_each_scope_continues_its_own_stream_however_they_are_interleaved(device):
    expected = [plain_draws(seed, device) for seed in range(3)]
    (first, second, third), found = (RngScope(device, seed) for seed in range(3)), [[], [], []]
    first.activate()
    for _ in range(3):
        with second.in_use():
            found[1].append(draw(device))
            third.activate()  # As when a callback runs a trainer of its own.
            found[2].append(draw(device))
        found[0].append(draw(device))
    assert found == expected


def test_a_block_leaves_the_programs_own_generators_as_they_were(device):
    expected = plain_draws(7, device)
    seed_generators(7, device)
    with RngScope(device, 1).in_use():
        assert draw(device) not in expected
    assert [draw(device) for _ in range(3)] == expected

"""Random bytes as ROMs and as snapshots. `test_sanitizers.py` runs this in a process that has the sanitizers."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from envs.atari import AtariEnv
from envs.atari.games.cartridges import CARTRIDGES
from envs.atari.runtime import kernels, starts
from envs.atari.translator.decode import OPCODES
from tests.envs.atari.programs import misinformed_program

SANITIZE = ["-O1", "-fno-inline", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
JAMS = [code for code, (operation, _, _) in OPCODES.items() if operation == "JAM"]


def random_rom(random, size, *, lively):
    content = random.integers(256, size=size, dtype=np.uint8)
    if lively:
        # Plain noise jams within a few dozen instructions. This keeps running, and writes to the TIA.
        content[np.isin(content, JAMS)] = 0x85
        content[1:][content[:-1] == 0x85] &= 0x3F
        content[np.isin(content, JAMS)] = 0x1B
        content[0x7FD::0x800] = content[0x7FF::0x800] = 0xF3
    return content.tobytes()


def fuzz(folder, kind, seed, *, translate):
    random = np.random.default_rng(seed)
    path = folder / "noise.bin"
    path.write_bytes(random_rom(random, CARTRIDGES[kind].sizes[0], lively=seed % 3 > 0))
    rules = {
        "cartridge": kind,
        "pal": seed % 2 == 0,
        "paddle_ports": seed % 3,
        "score": "bcd(0x80, 0x10FF) * old.score + 7",
    }
    shape = {"color_mode": ("gray", "rgb")[seed % 2], "rescale": seed % 4 < 2, "frameskip": 3}
    env = AtariEnv(
        path, 8, rules=rules, max_noop_steps=0, max_episode_frames=None, translate=False, num_threads=1, **shape
    )
    if translate:
        env._engines[0].consoles.program = misinformed_program(env, [], seed)
    env.reset(seed=seed)
    env.step(env.sample_actions())
    for share in (1.0, 0.05):
        snapshot = env.snapshot()
        noise = torch.from_numpy(random.integers(256, size=snapshot["states"].shape, dtype=np.uint8))
        # Wholly random bytes are nearly always terminal or jammed, so half the envs get many zeros.
        noise[::2] *= torch.from_numpy(random.random(noise[::2].shape) < 0.5)
        noise[::2, 480:544] = noise[::2, 167] = 0
        snapshot["states"] = torch.where(
            torch.from_numpy(random.random(noise.shape) < share), noise, snapshot["states"]
        )
        env.restore(snapshot)
        env.render()
        for _ in range(2):
            env.step(env.sample_actions(), env.sample_actions())
        env.reset(seed=seed)


def main(rounds, translated_kinds, options):
    kernel = kernels.HostKernel([*SANITIZE, *options])
    kernels.kernel_for, starts._MAX_RESETS = lambda device: kernel, 1
    with tempfile.TemporaryDirectory() as folder:
        for index, kind in enumerate(CARTRIDGES):
            for seed in range(index * rounds, (index + 1) * rounds):
                fuzz(Path(folder), kind, seed, translate=kind in translated_kinds and seed % 3 == 1)
        print(f"{rounds * len(CARTRIDGES)} ROMs ran clean", flush=True)

        # Show that the sanitizers are awake: a stack that is one byte short must stop the process.
        env = AtariEnv("pong", exact_resets=True, color_mode="ram")
        env._engines[0].consoles.stacks = env._engines[0].consoles.stacks.flatten()[1:].clone()
        env.reset(seed=0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2].split(","), sys.argv[3:])

"""Count the PTX instructions that a warp issues for a frame, without a GPU: python -m benchmarks.warp_model GAME ...

A count is not a timing: it knows nothing of ptxas, caches, latency or occupancy.
"""

import argparse
import collections
import ctypes
import functools
import re
import sys
from pathlib import Path

import networkx
import numpy as np
import torch

from envs.atari import AtariEnv, game_id
from envs.atari.kernel.layout import WARP, Phase
from envs.atari.kernel.sources import Program
from envs.atari.runtime import translations
from envs.native import cpp
from envs.native.cache import Source
from tests.ptx.assemble import Kernel, machine
from tests.ptx.stand_in import ARCHITECTURES, driver

GAMES = [
    *("pong", "breakout", "seaquest", "space_invaders", "qbert", "beam_rider", "enduro", "ms_pacman"),
    *("asterix", "battle_zone", "elevator_action", "road_runner", "klax", "montezuma_revenge", "robotank", "pitfall2"),
]
EXIT = -1
STEPS, WARMUP_STEPS = 3, 1000


def meeting_points(successors: list[list[int]]) -> list[int]:
    """Return each block's immediate post-dominator."""
    backwards = networkx.DiGraph((after, block) for block, each in enumerate(successors) for after in each)
    meets_at = networkx.immediate_dominators(backwards, EXIT)
    return [meets_at.get(block, EXIT) for block in range(len(successors))]


@functools.cache
def block_table(kernel: Kernel) -> np.ndarray:
    """Return each block's size, where lanes that part there meet, and whether it ends in a call."""
    blocks = kernel.blocks
    number = {(block.function, block.label): i for i, block in enumerate(blocks)}
    meets_at = meeting_points([[number.get((b.function, label), EXIT) for label in b.successors] for b in blocks])
    return np.array([(block.size, meets, block.calls) for block, meets in zip(blocks, meets_at, strict=True)], np.int32)


@functools.cache
def model() -> ctypes.CDLL:
    source = {"model.cpp": Path(__file__).with_suffix(".cpp").read_text()}
    return cpp.load(cpp.library(Source("the warp model", source, "model.cpp"), ["-O2", "-Wall", "-Werror"]))


def issued_by_last_launch(warps: int) -> collections.Counter[str]:
    """Return the instructions of all its warps, by function."""
    kernel = driver().launches[-1]
    issued = np.zeros(len(kernel.blocks), np.uint64)
    for warp in range(warps):
        traces = (ctypes.c_void_p * WARP)(*(machine().trace_of(warp * WARP + lane) for lane in range(WARP)))
        model().count(block_table(kernel).ctypes, traces, issued.ctypes)
    totals: collections.Counter[str] = collections.Counter()
    for block, count in zip(kernel.blocks, issued.tolist(), strict=True):
        totals[block.function] += count
    return totals


def count(env: AtariEnv, device: int, program: Program | None, width: int) -> collections.Counter[str]:
    """Return the instructions for a frame of one console, by function. The env is left as it was."""
    consoles, start, random = env._engines[0].consoles, env.snapshot(), torch.Generator().manual_seed(0)
    totals: collections.Counter[str] = collections.Counter()
    for _ in range(STEPS):
        before, actions = env.snapshot(), env.sample_actions(random)
        consoles.program, consoles.width = program, width
        with driver().as_device(device):
            consoles.run(Phase.PLAY, actions=actions)
        totals += issued_by_last_launch(-(-env.num_envs // width))
        found = env.snapshot()

        consoles.program, consoles.width = None, 1
        env.restore(before)
        consoles.run(Phase.PLAY, actions=actions)
        if not all(torch.equal(found[name], tensor) for name, tensor in env.snapshot().items()):
            sys.exit(f"The PTX of {env.game} differs from the CPU build.")
        env.restore(before)
        env.step(actions)
    env.restore(start)
    frames = STEPS * env.frameskip * env.num_envs
    return collections.Counter({name: round(total / frames) for name, total in totals.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", type=game_id, default=GAMES)
    parser.add_argument("--architecture", type=int, choices=ARCHITECTURES, default=90)
    parser.add_argument("--envs", type=int, default=WARP)
    parser.add_argument("--interpreter", action="store_true", help="count its full warps too")
    parser.add_argument("--functions", action="store_true", help="print the largest shares to stderr")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    device, driver().traced = ARCHITECTURES.index(arguments.architecture), True

    titles = ["Game", "PTX instructions a frame"]
    if arguments.interpreter:
        titles.append("Interpreter, for each console of a full warp")
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for game in arguments.games:
        env = AtariEnv(game, arguments.envs, warmup_steps=WARMUP_STEPS, translate=False, num_threads=1)
        env.reset(seed=0)
        counts = [count(env, device, translations.Translation(env._engines[0].setup.rom, env.device).translate(), 1)]
        if arguments.interpreter:
            counts.append(count(env, device, None, WARP))
        print(f"| {game} | {' | '.join(f'{each.total():,}' for each in counts)} |", flush=True)
        if arguments.functions:
            for name, total in counts[0].most_common(14):
                print(f"{total:9,} {re.sub(r'^.*_cu_[0-9a-f]{8}', '', name)}", file=sys.stderr)


if __name__ == "__main__":
    main()

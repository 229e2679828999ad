"""Model the cost of a full warp from executed PTX, without a GPU: python -m benchmarks.warp_model

This counts PTX instructions issued. It is not a timing: it knows nothing of ptxas, memory or occupancy.
"""

import argparse
import ctypes
import time
from pathlib import Path
from typing import Any

import networkx
import numpy as np
import torch

from envs.atari import AtariEnv, _host, _nvrtc, game_id
from envs.atari._cuda import WARP, cuda_kernel
from envs.atari._layout import Phase
from tests.ptx.stand_in import driver

GAMES = ["pong", "breakout", "seaquest", "space_invaders", "qbert", "ms_pacman"]
EXIT = 0xFFFF


def block_table(blocks: list[Any]) -> np.ndarray:
    """Return each block's size, immediate post-dominator and whether it ends in a call."""
    number = {(block.function, block.label): i for i, block in enumerate(blocks)}
    backwards = networkx.DiGraph(
        (number.get((block.function, label), EXIT), i) for i, block in enumerate(blocks) for label in block.successors
    )
    meets_at = networkx.immediate_dominators(backwards, EXIT)
    return np.array([(b.size, meets_at.get(i, EXIT), bool(b.callee)) for i, b in enumerate(blocks)], np.int32)


def traced_step(env: AtariEnv, library: Any) -> tuple[np.ndarray, np.ndarray]:
    """Play one step on the stand-in driver. Returns the blocks entered, and where each lane's begin."""
    trace = np.empty(100_000_000, np.uint16)
    cursor, end = (ctypes.c_void_p.in_dll(library, name) for name in ("trace", "trace_end"))
    cursor.value, end.value = trace.ctypes.data, trace.ctypes.data + trace.nbytes
    with driver().as_device(0):
        env._consoles.width = WARP
        env._consoles.run(Phase.PLAY, actions=env.sample_actions())
    if cursor.value == end.value:
        raise RuntimeError("The trace is too long.")
    trace = trace[: (cursor.value - trace.ctypes.data) // 2]
    cursor.value = end.value = None
    return trace, np.flatnonzero(trace == trace[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", type=game_id, default=GAMES)
    games = parser.parse_args().games
    torch.set_num_threads(1)
    torch.manual_seed(0)

    with driver().as_device(0):
        cuda_kernel(0)
    _, library = driver().modules[0]
    architecture = driver().architectures[0]
    began = time.perf_counter()
    _nvrtc.compile_for(architecture, ["--no-cache"] if _nvrtc.version() >= (12, 9) else [])
    print(f"Cold compile for sm_{architecture}, NVRTC {_nvrtc.version()}: {time.perf_counter() - began:.1f} s\n")

    table = block_table(library.blocks)
    source = {"model.cpp": Path(__file__).with_suffix(".cpp").read_text()}
    model = ctypes.CDLL(str(_host.build("model.cpp", ["-O2", "-shared", "-fPIC", "-Wall", "-Werror"], source))).issued
    model.restype = ctypes.c_uint64

    def issued(trace: np.ndarray, starts: np.ndarray) -> int:
        return model(table.ctypes, trace.ctypes, starts.ctypes, len(starts))

    print("| Game | PTX instructions per frame, one console | Modelled cost of 32 consoles in a warp |\n|---|---|---|")
    for game in games:
        env = AtariEnv(game, WARP, warmup_steps=1000, num_threads=1)
        env.reset(seed=0)
        alone = together = 0.0
        for _ in range(steps := 3):
            trace, starts = traced_step(env, library)
            alone += np.mean([issued(trace, starts[lane : lane + 1]) for lane in range(WARP)])
            together += issued(trace, starts)
            env.step(env.sample_actions())
        print(f"| {game} | {alone / steps / env.frameskip:,.0f} | {together / alone:.2f}x |", flush=True)


if __name__ == "__main__":
    main()

"""Time cold builds, and count what they leave to the interpreter: python -m benchmarks.translation GAME ..."""

import argparse
import os
import tempfile
import time

import numpy as np
import torch

from benchmarks.timing import row
from envs.atari import AtariEnv, game_id, game_ids
from envs.atari.kernel.layout import Phase
from envs.atari.kernel.sources import PROFILER, Program, kernel_source
from envs.atari.runtime import kernels, profiling, translations
from envs.native.nvrtc import compile_source, version

ENVS, STEPS, SAMPLE_EVERY = 4, 5000, 25


def interpreted_share(env: AtariEnv, program: Program) -> float:
    """Play far longer than the profile does, with other actions. Skipped passes of a timer's poll do not count."""
    consoles, random = env._engines[0].consoles, np.random.default_rng(1)
    pool = env._engines[0].pool
    interpreted, sampled = profiling.blank_notes(consoles), profiling.blank_notes(consoles)
    env.reset(seed=1)
    for step in range(STEPS):
        if step % 3 == 0:
            actions = torch.from_numpy(random.integers(len(env.action_names), size=ENVS))
        # Only the profiler counts every instruction, and it is slow, so it plays a sample of the steps.
        consoles.program, notes = (program, interpreted) if step % SAMPLE_EVERY else (PROFILER, sampled)
        consoles.run(Phase.PLAY | Phase.COPY_START, len(pool.states), actions=actions, profile=notes, **pool.buffers)
    return profiling.merge(interpreted)["count"].sum() / (SAMPLE_EVERY - 1) / profiling.merge(sampled)["count"].sum()


def measure(game: str, *, nvrtc: bool) -> list[float]:
    """Return the interpreter's share, and the seconds from the ROM to machine code for each compiler."""
    env = AtariEnv(game, ENVS, color_mode="ram", translate=False, num_threads=1)
    began = time.perf_counter()
    program = translations.Translation(env._engines[0].setup.rom, env.device).translate()
    translated = time.perf_counter()
    kernels.host_kernel().load(program)
    seconds = [time.perf_counter() - began]
    if nvrtc:
        compiling = time.perf_counter()
        uncached = ["--no-cache"] if version() >= (12, 9) else []
        compile_source(kernel_source(program, cuda=True), 90, [*kernels.CUDA_OPTIONS, *uncached])
        seconds.append(translated - began + time.perf_counter() - compiling)
    return [interpreted_share(env, program), *seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", type=game_id, default=game_ids())
    parser.add_argument("--nvrtc", action="store_true", help="compile for sm_90 too")
    parser.add_argument("--cache", help="an empty folder in which to keep the builds")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    def show(name: str, figures: list[float]) -> None:
        row(name, f"{figures[0]:.2%}", *(f"{seconds:.1f} s" for seconds in figures[1:]))

    titles = ["Game", "Left to the interpreter", "Build for the CPU"]
    if arguments.nvrtc:
        titles.append("Build with NVRTC")
    row(*titles)
    print("|---" * len(titles) + "|")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["RESIDENT_RL_CACHE"] = arguments.cache or empty
        kernels.host_kernel().load(PROFILER)  # It serves every game.
        results = []
        for game in arguments.games:
            results.append(measure(game, nvrtc=arguments.nvrtc))
            show(game, results[-1])
    show("Median", np.median(results, axis=0))
    show("Greatest", np.max(results, axis=0))


if __name__ == "__main__":
    main()

"""The kernels whose threads work together, on the stand-in driver, against the CPU build.

The profiler paints as a translated ROM does, and one build of it serves every ROM.
"""

import numpy as np
import pytest

from envs.atari import AtariEnv
from envs.atari.games.cartridges import CARTRIDGES
from envs.atari.kernel.sources import PROFILER
from envs.atari.runtime import profiling, translations
from tests.envs.atari import cartridges, programs
from tests.helpers import LONG
from tests.ptx.own_process import in_own_process, planted
from tests.ptx.stand_in import driver

pytestmark = [pytest.mark.ptx, pytest.mark.xdist_group("stand_in")]


def assert_batches_equal_the_cpu(env, steps):
    start = env.snapshot()
    expected = programs.history(env, steps)
    env.restore(start)
    consoles, run = env._engines[0].consoles, env._engines[0].consoles.run
    consoles.program, notes = PROFILER, profiling.blank_notes(consoles)
    consoles.run = lambda *arguments, **inputs: run(*arguments, **inputs, profile=notes)
    with driver().as_device(1):
        programs.assert_same_history(programs.history(env, steps), expected)


def started(folder, content, kind="4K"):
    env = programs.make_env(folder, content, kind, count=2, frame_stack=1)
    env.reset(seed=0)
    programs.scramble(env, 0, share=0)
    return env


@pytest.mark.parametrize("seed", range(12 if LONG else 3))
@in_own_process
def test_random_tia_writes_are_collided_and_painted_in_batches_as_one_by_one(tmp_path, seed):
    assert_batches_equal_the_cpu(started(tmp_path, cartridges.random_graphics(seed, lines=215 if seed % 3 else 61)), 12)
    assert_batches_equal_the_cpu(started(tmp_path, cartridges.frames_that_stop_in_mid_line(seed)), 20)


@in_own_process
def test_so_are_unfinished_frames_and_the_frames_of_any_snapshot(tmp_path):
    assert_batches_equal_the_cpu(started(tmp_path, programs.awkward_frames()), 4)
    for noise in range(40 if LONG else 8):
        env = started(tmp_path, cartridges.random_graphics(1))
        programs.scramble(env, noise, share=0.1)
        assert_batches_equal_the_cpu(env, 1)


@pytest.mark.parametrize(
    ("kind", "device"), [(kind, device) for kind in CARTRIDGES for device in range(3)] if LONG else [("E0", 0)]
)
@in_own_process
def test_a_translated_random_program_equals_the_cpu_interpreter(tmp_path, kind, device):
    content, starts = programs.random_program(kind, 0)
    env = started(tmp_path, content, kind)
    program = programs.misinformed_program(env, starts, 0)
    programs.assert_plays_as_the_interpreter(env, program, 10, device=driver().as_device(device))


@in_own_process
def test_a_gpu_needs_no_cpu_build_to_profile_and_takes_the_same_notes(tmp_path):
    env = started(tmp_path, programs.random_program("F8", 0)[0], "F8")
    expected = profiling.profile(env._engines[0].setup.rom, env.device, 1, steps=2)
    with driver().as_device(1):
        found = profiling.profile(env._engines[0].setup.rom, env.device, 1, steps=2)
        assert translations.Translation(env._engines[0].setup.rom, env.device).find() is None
    assert np.array_equal(found.sites, expected.sites) and found.sites["count"].any()


@pytest.mark.parametrize(
    ("file", "edits"),
    [
        pytest.param(
            "observe_block.h",
            [("    __syncthreads();\n\n    for (u32 y", "    for (u32 y")],
            id="pooling and resizing",
        ),
        pytest.param(
            "beam_batched.h",
            [("    __syncwarp();  // and have finished.\n", ""), ("(painter);\n      __syncwarp();", "(painter);")],
            id="painting and playing",
        ),
    ],
)
@in_own_process
def test_a_missing_barrier_is_caught(file, edits):
    env = AtariEnv("seaquest", 2, translate=False, num_threads=1)
    env.reset(seed=0)
    with planted(file, edits), pytest.raises(AssertionError, match=r"differ at step|deadlock"):
        assert_batches_equal_the_cpu(env, 1)

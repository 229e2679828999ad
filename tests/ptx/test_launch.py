"""The product's launch code and real PTX, on the stand-in driver, against the CPU build.

The devices are an sm_75, an sm_90 and an sm_120. The tensors are on the CPU, so `num_threads` is what arrives at the
launch as consoles per warp.
"""

import contextlib
import os
import tempfile
from unittest import mock

import pytest
import torch

from envs.atari import AtariEnv, BuildError
from envs.atari._parity import compare
from envs.atari.games.roms import find_rom
from envs.atari.games.setup import Settings, Setup
from envs.atari.runtime import kernels, starts, tuning
from tests.helpers import LONG, long
from tests.ptx.own_process import in_own_process, planted
from tests.ptx.stand_in import driver, translation_of

pytestmark = [pytest.mark.ptx, pytest.mark.xdist_group("stand_in")]


def play(env):
    """Return all that can be seen of a reset, steps across episode ends, a snapshot and another reset."""
    random = torch.Generator().manual_seed(0)
    seen = [env.reset(seed=0)[0]]
    for step in range(6):
        with mock.patch.object(Setup, "require_second_player"):  # The kernels take one in any game.
            *results, info = env.step(env.sample_actions(random), env.sample_actions(random))
        seen += [*results, *info.values(), *env.snapshot().values()]
        if step == 0:
            kept = env.snapshot(0)
        if step == 1:
            env.restore(kept, -1)
    return [*seen, env.reset()[0], env.render()]


CARTRIDGES = {
    "2K": (32, "pong", 33, {"frameskip": 4 if LONG else 2}),
    "4K": (2, "qbert", 3, {"color_mode": "rgb"}),
    "F8": (4, "ms_pacman", 5, {"rescale": False}),
    "F8SC": (1, "elevator_action", 2, {"exact_resets": True}),
    "F6": (8, "road_runner", 3, {"frameskip": 3, "frame_stack": 2}),
    "F6SC": (16, "klax", 2, {}),
    "E0": (3, "montezuma_revenge", 4, {"color_mode": "ram", "render_mode": "rgb_array"}),
    "FE": (32, "robotank", 1, {}),
    "DPC": (2, "pitfall2", 3, {}),
}
EVERY_PAIR = [(kind, device) for kind in CARTRIDGES for device in range(3)]


def assert_equals_cpu(kind, device, *, translated):
    per_warp, game, count, settings = CARTRIDGES[kind]
    settings = {"max_noop_steps": 2, "max_episode_frames": 14, "translate": False, **settings}
    expected = play(AtariEnv(game, count, num_threads=1, **settings))
    env = AtariEnv(game, count, num_threads=per_warp, **settings)
    env._engines[0].consoles.program = translation_of(game) if translated else None
    launches = len(driver().launches)
    with driver().as_device(device):
        found = play(env)
    kernels = {kernel.name for kernel in driver().launches[launches:]}
    assert kernels >= {"program_kernel" if translated else "play_kernel", "observe_kernel", "begin_kernel"}
    assert [i for i, (a, b) in enumerate(zip(found, expected, strict=True)) if not torch.equal(a, b)] == []


@pytest.mark.parametrize(("kind", "device"), EVERY_PAIR if LONG else [(kind, 1) for kind in CARTRIDGES])
@in_own_process
def test_each_cartridge_type_equals_the_cpu_build(kind, device):
    assert_equals_cpu(kind, device, translated=False)


@pytest.mark.parametrize(("kind", "device"), EVERY_PAIR if LONG else [("2K", 1)])
@in_own_process
def test_each_cartridge_type_translated_equals_the_cpu_build(kind, device):
    assert_equals_cpu(kind, device, translated=True)


@in_own_process
def test_several_games_write_into_one_result_and_serve_as_on_the_cpu():
    def played(device):
        env = AtariEnv(["air_raid", "breakout"], 2, frameskip=2, max_noop_steps=0, fire_reset=True, translate=False)
        with device:
            env.reset(seed=0)
            return tuple(env.step(torch.tensor([1, 3]))), env._serve(torch.tensor([False, True])), env.snapshot()

    torch.testing.assert_close(played(driver().as_device(1)), played(contextlib.nullcontext()), rtol=0, atol=0)


@long
@in_own_process
def test_starts_that_are_played_side_by_side_equal_the_cpus():
    setup, cpu = Setup(find_rom("pong", None), Settings()), torch.device("cpu")
    expected = starts._play_starts(setup, cpu, 1, None, 4)
    with driver().as_device(1):
        found = starts._play_starts(setup, cpu, 4, None, 4)
    assert torch.equal(found.states, expected.states) and torch.equal(found.screens, expected.screens)


@in_own_process
def test_a_longer_game_equals_ale_on_the_stream_that_is_current_at_each_launch():
    with driver().as_device(1), mock.patch.object(driver(), "stream_offset", 16):
        assert compare("space_invaders", 400 if LONG else 250).rewards > 0


@in_own_process
def test_an_action_out_of_range_is_flagged_and_played_as_noop():
    with driver().as_device(1):
        env = AtariEnv("pong", 3, exact_resets=True, repeat_prob=0, max_noop_steps=0, translate=False, num_threads=32)
        env.reset(seed=0)
        env.raise_if_faulted()
        env.step(torch.tensor([0, 2**40, -1]))
        assert len(env.ram.unique(dim=0)) == 1
        with pytest.raises(ValueError, match="out of range"):
            env.raise_if_faulted()
        env.raise_if_faulted()


@in_own_process
def test_launch_shapes_are_timed_once_and_the_best_is_remembered():
    env, program = AtariEnv("pong", 3, color_mode="ram"), translation_of("pong")
    launches = len(driver().launches)
    with driver().as_device(1), mock.patch.object(tuning, "_SPREAD_FRAMES", 4):
        assert list(tuning.time_shapes(env._engines[0].setup, 3, env._engines[0].pool, program)) == [
            tuning.TRANSLATED,
            1,
            2,
            4,
        ]
    assert {"program_kernel", "play_kernel"} <= {kernel.name for kernel in driver().launches[launches:]}
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, RESIDENT_RL_CACHE=cache),
        mock.patch.object(tuning, "time_shapes", side_effect=[{1: 3, 2: 1, 4: 2}, {1: 1, 2: 2}, {0: 1, 2: 2}]),
    ):
        asked = [(None, "A"), (None, "A"), (None, "B"), (program, "A")]
        assert [tuning.best_shape(env._engines[0].setup, 3, env._engines[0].pool, *each) for each in asked] == [
            2,
            2,
            1,
            0,
        ]


@in_own_process
def test_a_driver_that_is_too_old_and_a_full_gpu():
    with driver().as_device(1):
        with (
            mock.patch.object(driver(), "version", 11080),
            pytest.raises(BuildError, match=r"11\.8.*Update the driver"),
        ):
            kernels.CudaKernel(1)
        with mock.patch.object(driver(), "out_of_memory", True), pytest.raises(torch.OutOfMemoryError, match="fewer"):
            kernels.CudaKernel(1)


@pytest.mark.parametrize(
    ("plant", "caught"),
    [
        ("count", "out-of-bounds"),
        ("pointer", "misaligned"),
        ("swap", "read-only"),
        ("shared", "out-of-bounds"),
        ("stream", "not the caller's stream"),
        ("context", "not the device's context"),
    ],
)
@in_own_process
def test_a_planted_wrong_argument_is_caught(plant, caught):
    env = AtariEnv("pong", 2, translate=False, num_threads=2)
    env.reset(seed=0)
    with driver().as_device(1):
        kernel = kernels.cuda_kernel(1)
    launch, call = kernel.launch, kernel.gpu._call

    def wrong_launch(batch, program):
        batch.count += plant == "count"
        batch.reward += plant == "pointer"
        batch.lives = batch.actions if plant == "swap" else batch.lives
        launch(batch, program)

    def wrong_call(function, *arguments):
        arguments = list(arguments)
        if function == "cuLaunchKernel":
            arguments[7] //= 2 if plant == "shared" else 1
            arguments[8] *= plant != "stream"
        if function == "cuCtxPushCurrent" and plant == "context":
            arguments[0] = int(arguments[0]) + 1
        return call(function, *arguments)

    with (
        mock.patch.object(kernel, "launch", wrong_launch),
        mock.patch.object(kernel.gpu, "_call", wrong_call),
        pytest.raises(AssertionError, match=caught),
        driver().as_device(1),
    ):
        env.step(torch.tensor([0, 0]))


@in_own_process
def test_a_planted_out_of_bounds_write_is_caught():
    # One frame too many in a new episode's stack. The emulation is cut out, because it is slow to compile.
    edits = [("k = 0; k < depth", "k = 0; k <= depth"), ("  play(batch,", "//"), ("  run_script(batch,", "//")]
    env = AtariEnv("pong", 2, translate=False)
    with planted("device.cu", edits), pytest.raises(AssertionError, match="out-of-bounds store"), driver().as_device(1):
        env.reset(seed=0)

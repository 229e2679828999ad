"""The product's launch code and real PTX, on the stand-in driver, against the CPU build.

Device 0 is an sm_86 and device 1 an sm_120: NVRTC has a different back end for each. The tensors are on the CPU, so
`num_threads` is what arrives at the launch as consoles per warp.
"""

import functools
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import torch

from envs.atari import AtariEnv, BuildError, _cuda, _nvrtc, _starts, _tuning
from envs.atari._build import sources
from envs.atari._layout import Phase
from envs.atari._parity import compare
from tests.ptx.stand_in import driver

pytestmark = [pytest.mark.ptx, pytest.mark.xdist_group("stand_in")]
SCENARIOS = {}


@functools.cache
def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=prepare)


@pytest.fixture(scope="module", autouse=True)
def stop_process():
    yield
    process().shutdown()
    process.cache_clear()


def prepare():
    driver()
    _starts._MAX_RESETS = 2


def run_scenario(name, arguments):
    try:
        SCENARIOS[name](**arguments)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from failure


def in_own_process(test):
    SCENARIOS[test.__name__] = test

    @functools.wraps(test)
    def run(**arguments):
        process().submit(run_scenario, test.__name__, arguments).result()

    return run


def play(game, count, **settings):
    """Return all that can be seen of a reset, steps across episode ends, a snapshot and another reset."""
    env = AtariEnv(game, count, **{"max_noop_steps": 2, "max_episode_frames": 14, **settings})
    random = torch.Generator().manual_seed(0)
    seen = [env.reset(seed=0)[0]]
    for step in range(6):
        *results, info = env.step(env.sample_actions(random), env.sample_actions(random))
        seen += [*results, *info.values(), *env.snapshot().values()]
        if step == 0:
            kept = env.snapshot(0)
        if step == 1:
            env.restore(kept, -1)
    return [*seen, env.reset()[0], env.render()]


def assert_equals_cpu(device, per_warp, game, count, **settings):
    expected = play(game, count, **settings)
    launches = len(driver().launches)
    with driver().as_device(device):
        found = play(game, count, num_threads=per_warp, **settings)
    assert len(set(driver().launches[launches:])) == len(Phase)
    assert [i for i, (a, b) in enumerate(zip(found, expected, strict=True)) if not torch.equal(a, b)] == []


@pytest.mark.parametrize(
    ("device", "per_warp", "game", "count", "settings"),
    [
        pytest.param(0, 32, "pong", 33, {}, id="2K"),
        pytest.param(1, 2, "qbert", 3, {"color_mode": "rgb"}, id="4K"),
        pytest.param(0, 4, "ms_pacman", 5, {"rescale": False}, id="F8"),
        pytest.param(1, 1, "elevator_action", 2, {"exact_resets": True}, id="F8SC"),
        pytest.param(0, 8, "road_runner", 3, {"frameskip": 3, "frame_stack": 2}, id="F6"),
        pytest.param(1, 16, "klax", 2, {}, id="F6SC"),
        pytest.param(0, 3, "montezuma_revenge", 4, {"color_mode": "ram", "render_mode": "rgb_array"}, id="E0"),
        pytest.param(1, 32, "robotank", 1, {}, id="FE"),
        pytest.param(0, 2, "pitfall2", 3, {"exact_resets": True}, id="DPC"),
    ],
)
@in_own_process
def test_each_cartridge_type_equals_the_cpu_build(device, per_warp, game, count, settings):
    assert_equals_cpu(device, per_warp, game, count, **settings)


@in_own_process
def test_a_longer_game_equals_ale_on_the_stream_that_is_current_at_each_launch():
    with driver().as_device(1), mock.patch.object(driver(), "stream_offset", 16):
        assert compare("space_invaders", 400).rewards > 0


@in_own_process
def test_an_action_out_of_range_is_flagged_and_played_as_noop():
    with driver().as_device(0):
        env = AtariEnv("pong", 3, exact_resets=True, repeat_prob=0, max_noop_steps=0, num_threads=32)
        env.reset(seed=0)
        env.raise_if_faulted()
        env.step(torch.tensor([0, 2**40, -1]))
        assert len(env.ram.unique(dim=0)) == 1
        with pytest.raises(ValueError, match="out of range"):
            env.raise_if_faulted()
        env.raise_if_faulted()


@in_own_process
def test_launch_shapes_are_timed_once_and_the_best_is_remembered():
    env = AtariEnv("pong", 3, color_mode="ram")
    with driver().as_device(0), mock.patch.object(_tuning, "_SPREAD_FRAMES", 4):
        assert list(_tuning.time_widths(env._consoles, env._pool)) == [1, 2, 4]
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, RESIDENT_RL_CACHE=cache),
        mock.patch.object(_tuning, "time_widths", side_effect=[{1: 3, 2: 1, 4: 2}, {1: 1, 2: 2}]),
    ):
        assert [_tuning.best_width(env._consoles, env._pool, card) for card in "AAB"] == [2, 2, 1]


@in_own_process
def test_a_driver_that_is_too_old_and_a_full_gpu():
    with driver().as_device(0):
        with (
            mock.patch.object(driver(), "version", 11080),
            pytest.raises(BuildError, match=r"11\.8.*Update the driver"),
        ):
            _cuda.CudaKernel(0)
        with mock.patch.object(driver(), "out_of_memory", True), pytest.raises(torch.OutOfMemoryError, match="fewer"):
            _cuda.CudaKernel(0)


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
    env = AtariEnv("pong", 2, num_threads=2)
    env.reset(seed=0)
    with driver().as_device(0):
        kernel = _cuda.cuda_kernel(0)
    launch, call = kernel.launch, kernel._call

    def wrong_launch(batch):
        batch.count += plant == "count"
        batch.reward += plant == "pointer"
        batch.lives = batch.actions if plant == "swap" else batch.lives
        launch(batch)

    def wrong_call(function, *arguments):
        arguments = list(arguments)
        if function == "cuLaunchKernel":
            arguments[7] //= 2 if plant == "shared" else 1
            arguments[8] *= plant != "stream"
        if function == "cuCtxPushCurrent" and plant == "context":
            arguments[0] = int(arguments[0]) + 1
        return call(function, *arguments)

    with (
        mock.patch.multiple(kernel, launch=wrong_launch, _call=wrong_call),
        pytest.raises(AssertionError, match=caught),
        driver().as_device(0),
    ):
        env.step(torch.tensor([0, 0]))


@in_own_process
def test_a_planted_out_of_bounds_write_is_caught():
    files = sources()
    # One frame too many in a new episode's stack. The emulation is cut out, because it is slow to compile.
    for old, new in [("k = 0; k < depth", "k = 0; k <= depth"), ("  play(batch,", "//"), ("  run_script(batch,", "//")]:
        assert files["device.cu"].count(old) == 1
        files["device.cu"] = files["device.cu"].replace(old, new)
    with mock.patch.object(_nvrtc, "sources", lambda: dict(files)):
        planted = _nvrtc.compile_for(86).ptx
    env = AtariEnv("pong", 2)
    with (
        mock.patch.object(driver(), "ptx_for", lambda _: planted),
        mock.patch.object(_cuda, "cuda_kernel", _cuda.CudaKernel),
        pytest.raises(AssertionError, match="out-of-bounds store"),
        driver().as_device(0),
    ):
        env.reset(seed=0)

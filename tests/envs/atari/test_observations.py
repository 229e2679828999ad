"""Observations against Gymnasium's wrappers and OpenCV."""

import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from envs.atari import AtariEnv
from envs.atari._parity import open_ale
from envs.atari.runtime import kernels
from tests.envs.atari import cartridges
from tests.envs.atari.cartridges import COLUBK, image, store, sync, wait_lines
from tests.helpers import LONG

PLAIN = {"repeat_prob": 0, "max_noop_steps": 0, "exact_resets": True}


def assert_equals_gymnasium(name, steps, *, frameskip=4, color_mode="gray", device="cpu"):
    gymnasium.register_envs(ale_py)
    base = gymnasium.make(f"ALE/{name}-v5", frameskip=1, repeat_action_probability=0.0)
    preprocessed = AtariPreprocessing(base, noop_max=0, frame_skip=frameskip, grayscale_obs=color_mode == "gray")
    theirs = FrameStackObservation(preprocessed, 4)
    ours = AtariEnv(name, device=device, frameskip=frameskip, color_mode=color_mode, **PLAIN)
    assert ours.single_observation_space == theirs.observation_space
    np.testing.assert_array_equal(ours.reset(seed=0)[0][0].cpu(), theirs.reset(seed=0)[0])
    episodes = 0
    for step, action in enumerate(np.random.default_rng(0).integers(theirs.action_space.n, size=steps)):
        expected, reward, terminated, _, info = theirs.step(action)
        if terminated:
            (expected, info), episodes = theirs.reset(), episodes + 1
        got = ours.step(torch.tensor([action], device=device))
        assert (got.reward.item(), got.terminated.item(), got.info["lives"].item()) == (
            reward,
            terminated,
            info["lives"],
        )
        assert np.array_equal(got.obs[0].cpu(), expected), f"step {step}"
    return episodes


# Heights 210, 214, 220, 230 and 250; flicker; PAL colour loss; frames that stop short; frames that do not finish.
@pytest.mark.parametrize(
    "name", ["Pong", "Asteroids", "Carnival", "Pooyan", "JourneyEscape", "AirRaid", "Alien", "TicTacToe3D"]
)
def test_default_observations_equal_gymnasiums(name):
    assert_equals_gymnasium(name, 400)


@pytest.mark.parametrize("name", ["Breakout", "Qbert"])
def test_observations_equal_gymnasiums_across_episodes(name, device):
    assert assert_equals_gymnasium(name, 700, device=device) > 0


@pytest.mark.parametrize(("frameskip", "color_mode"), [(1, "gray"), (2, "rgb"), (3, "gray"), (5, "rgb")])
def test_other_skips_and_colour_equal_gymnasiums(frameskip, color_mode):
    assert_equals_gymnasium("AirRaid", 100, frameskip=frameskip, color_mode=color_mode)


@pytest.mark.parametrize("options", [[], ["-mavx2"]], ids=["portable", "avx2"])
def test_builds_for_other_processors_give_the_same_bytes(options, monkeypatch, tmp_path):
    if options and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("on this processor, the AVX2 build is the ordinary one or cannot run")

    def play():
        roms = [cartridges.save(tmp_path, cartridges.random_graphics(0)), "air_raid"]
        envs = [
            AtariEnv(rom, 2, rescale=rescale, translate=False, num_threads=2, **PLAIN)
            for rom in roms
            for rescale in (True, False)
        ]
        for env in envs:
            env.reset(seed=0)
        return [part for env in envs for _ in range(30) for part in (env.step(torch.tensor([1, 2])).obs, env.ram)]

    expected = play()
    # As on macOS, it has threads of its own.
    monkeypatch.setattr(
        kernels, "CPP_OPTIONS", [option.replace("-fopenmp", "-pthread") for option in kernels.CPP_OPTIONS]
    )
    other = kernels.HostKernel([*options, "-O2" if LONG else "-O1", "-Wall", "-Wextra", "-Werror"])
    monkeypatch.setattr(kernels, "kernel_for", lambda device: other)
    assert all(map(torch.equal, play(), expected))


@pytest.mark.parametrize(("lines", "height"), [(262, 210), (312, 250)], ids=["ntsc", "pal"])
@pytest.mark.parametrize("odd", [0, 1], ids=["even", "odd"])
def test_every_colour_equals_ales(tmp_path, lines, height, odd):
    path = cartridges.save(tmp_path, cartridges.all_colours(lines + odd))
    ale = open_ale(path)
    assert len(np.unique(ale.getScreen())) >= 128
    for color_mode, expected in (("gray", ale.getScreenGrayscale()), ("rgb", ale.getScreenRGB())):
        env = AtariEnv(path, color_mode=color_mode, rescale=False, **PLAIN)
        obs, _ = env.reset(seed=0)
        assert obs.shape[2] == height
        np.testing.assert_array_equal(obs[0, -1], expected)
        np.testing.assert_array_equal(env.render()[0], ale.getScreenRGB())


def test_ram_as_the_observation():
    env, ale = AtariEnv("pong", color_mode="ram", frame_stack=2, **PLAIN), open_ale("pong")
    env.reset(seed=0)
    rams = [ale.getRAM()]
    for _ in range(50):
        obs = env.step(torch.tensor([2])).obs
        rams.append([ale.act(3) for _ in range(4)] and ale.getRAM())
        np.testing.assert_array_equal(obs[0], rams[-2:])
    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        env.render()


def white_line_that_moves(*, flicker):
    """A line that moves down a row each frame; or, flickering, one that stays put and shows on every other frame."""
    wait = wait_lines(100) if flicker else [*wait_lines(30), 0xA6, 0x80, 0xE8, *wait_lines(0)[2:]]  # LDX $80; INX
    colour = [0xA5, 0x80, 0x29, 1, 0xF0, 2, 0xA9, 0x0E] if flicker else [0xA9, 0x0E]  # 0 if $80 is even
    line = [*colour, 0x85, COLUBK, 0x85, cartridges.WSYNC, *store(COLUBK, 0)]
    rest = [0xA9, 0xFF, 0x45, 0x80, 0x09, 1, 0xAA, *wait_lines(0)[2:]] if not flicker else wait_lines(158)
    return image([*sync(), 0xE6, 0x80, *wait, *line, *rest])


def test_a_line_one_pixel_high_shows_on_every_row(tmp_path):
    path = cartridges.save(tmp_path, white_line_that_moves(flicker=False))
    small, full = (AtariEnv(path, frameskip=1, rescale=each, rules={"pal": False}, **PLAIN) for each in (True, False))
    small.reset(seed=0), full.reset(seed=0)
    rows = set()
    for _ in range(600):
        shrunk, whole = (env.step(torch.tensor([0])).obs[0, -1].numpy() for env in (small, full))
        np.testing.assert_array_equal(shrunk, cv2.resize(whole, (84, 84), interpolation=cv2.INTER_AREA))
        if shrunk.any():
            rows.update(np.flatnonzero(whole[:, 80]))
    assert rows == set(range(210))


def test_a_sprite_drawn_on_every_other_frame_shows_in_every_step(tmp_path):
    path = cartridges.save(tmp_path, white_line_that_moves(flicker=True))
    for frameskip, showing in ((1, 5), (3, 10), (4, 10)):
        env = AtariEnv(path, frameskip=frameskip, **PLAIN)
        env.reset(seed=0)
        assert sum(env.step(torch.tensor([0])).obs[0, -1].any() for _ in range(10)) == showing


def test_unpainted_frames_show_through_where_a_later_frame_stops_short(tmp_path):
    # Each frame has its own colour, and its length varies: 40 + 5 * ($80 mod 256) lines, mod 256.
    length = [0xA5, 0x80, 0x0A, 0x0A, 0x0A, 0x0A, 0x0A, 0x0A, 0x65, 0x80, 0x09, 1, 0xAA, *wait_lines(0)[2:]]
    path = cartridges.save(tmp_path, image([*sync(), 0xE6, 0x80, 0xA5, 0x80, 0x0A, 0x85, COLUBK, *length]))
    env = AtariEnv(path, rescale=False, rules={"start": "UP"}, **PLAIN)
    env.reset(seed=0)
    ale = open_ale(path)
    for _ in range(80):
        screens = [(ale.act(0), ale.getScreenGrayscale())[1] for _ in range(4)]
        np.testing.assert_array_equal(env.step(torch.tensor([0])).obs[0, -1], np.maximum(*screens[2:]))

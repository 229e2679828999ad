"""Bad input gets an error that names the cause and the remedy, and loses nothing."""

import pytest
import torch
from gymnasium.error import ResetNeeded

from envs.atari import AtariEnv, BuildError, make_env
from envs.atari.games.roms import find_rom
from envs.atari.runtime import kernels
from envs.native import cpp
from envs.native.cache import CacheEntry, Source
from tests.rehearsal import IS_REHEARSAL


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"game": "brekout"}, "Unknown Atari game 'brekout'. Did you mean 'breakout'"),
        ({"game": "xyzzy"}, r"game_ids\(\) lists"),
        ({"game": "combat"}, "no rules for 'combat'"),
        ({"game": "missing.bin"}, "missing.bin cannot be read"),
        ({"num_envs": 0}, "num_envs must be an integer from 1"),
        ({"frameskip": 2.5}, "frameskip must be an integer"),
        ({"frame_stack": 0}, "frame_stack must be"),
        ({"max_noop_steps": -1}, "max_noop_steps must be"),
        ({"repeat_prob": 25}, "repeat_prob must be a number from 0 to 1"),
        ({"color_mode": "grey"}, "color_mode must be one of .'gray'"),
        ({"render_mode": "human"}, "render_mode must be one of"),
        ({"rescale": "no"}, "rescale must be one of"),
        ({"mode": 7}, r"mode for pong must be one of \[0, 1, 2, 3\]"),
        ({"difficulty": 4}, "difficulty for pong"),
        ({"translate": "auto"}, r"translate must be one of \[None, False, True\]"),
        ({"consoles_per_warp": 33}, "from 1 to 32"),
        ({"device": "gpu"}, "device must be 'cpu', 'cuda'"),
        ({"device": "mps"}, "runs on 'cpu' and 'cuda'"),
        ({"device": "cuda:99"}, "torch finds . CUDA devices"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        AtariEnv(**{"game": "pong", **arguments})


def test_an_unknown_preset():
    with pytest.raises(ValueError, match="'training' or 'evaluation'"):
        make_env("pong", "train")


def test_a_missing_altered_or_odd_sized_rom(tmp_path, monkeypatch):
    original = find_rom("pong", None).image
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    with pytest.raises(ValueError, match=r"ROM of pong cannot be read.*ALE_ROMS_DIR"):
        AtariEnv("pong")
    (tmp_path / "pong.bin").write_bytes(b"\xff" + original[1:])
    with pytest.raises(ValueError, match=r"ROM of pong .* has been altered"):
        AtariEnv("pong")
    (tmp_path / "pong.bin").write_bytes(original[1:])
    with pytest.raises(ValueError, match="has 2047 bytes"):
        AtariEnv(tmp_path / "pong.bin")


@pytest.fixture(scope="module")
def env():
    env = AtariEnv("pong", 2, mode=2)
    env.reset(seed=0)
    return env


def snapshot_of(game, **settings):
    other = AtariEnv(game, 2, exact_resets=True, **settings)
    other.reset(seed=0)
    return other.snapshot()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: env.step(torch.tensor([0, 6])), "out of range: pong takes 0 to 5"),
        (lambda env: env.step(torch.tensor([-1, 0])), "out of range"),
        (lambda env: env.step(torch.tensor([0, 2**32])), "out of range"),
        (lambda env: env.step(torch.tensor([0, 0]), torch.tensor([0, 6])), "out of range"),
        (lambda env: env.step(torch.zeros(2)), "integers of shape .2."),
        (lambda env: env.step(torch.tensor([[0], [0]])), "integers of shape .2."),
        (lambda env: env.step(torch.tensor([0, 0], device="meta")), "on meta, but the env is on cpu"),
        (lambda env: env.reset(seed=[1]), "list of 2"),
        (lambda env: env.reset(seed=-1), "seed must be"),
        (lambda env: env.reset(options={"mask": None}), "takes no options but 'reset_mask'"),
        (lambda env: env.reset(options={"reset_mask": None}), "must be 2 bools"),
        (lambda env: env.reset(options={"reset_mask": [0, 1]}), "must be 2 bools"),
        (lambda env: env.reset(options={"reset_mask": [True]}), "must be 2 bools"),
        (lambda env: env.snapshot([2]), "below 2"),
        (lambda env: env.restore({}), "no snapshot"),
        (lambda env: env.restore(env.snapshot(), [0]), "holds 2 envs, for 1 slots"),
        (lambda env: env.restore({**env.snapshot(), "version": torch.tensor(2)}), "format 2"),
        (lambda env: env.restore(snapshot_of("boxing")), "another game"),
        (lambda env: env.restore(snapshot_of("pong", frame_stack=2)), "same frame_stack"),
        (lambda env: env.to("cuda:99"), "CUDA devices"),
    ],
)
def test_misuse_changes_nothing(env, misuse, message):
    before = env.snapshot()
    with pytest.raises(ValueError, match=message):
        misuse(env)
    assert all(torch.equal(tensor, before[key]) for key, tensor in env.snapshot().items())


def test_a_step_before_the_first_reset():
    with pytest.raises(ResetNeeded, match="reset"):
        AtariEnv("pong", exact_resets=True).step(torch.tensor([0]))


@pytest.mark.gpu
@pytest.mark.skipif(IS_REHEARSAL, reason="the CPU build, which stands in for the kernel, refuses the action")
def test_a_gpu_flags_an_action_out_of_range():
    env = AtariEnv("pong", 2, "cuda")
    env.reset(seed=0)
    env.step(torch.tensor([0, 6], device="cuda"))
    with pytest.raises(ValueError, match="out of range"):
        env.raise_if_faulted()
    env.raise_if_faulted()


@pytest.mark.parametrize(("variable", "value"), [("PATH", "/nowhere"), ("CXX", "no-such-compiler"), ("CXX", "false")])
def test_without_a_compiler_the_error_says_what_to_install(tmp_path, monkeypatch, variable, value):
    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match=r"apt install g\+\+"):
        kernels.HostKernel([])


def test_the_cache_tells_sources_and_keys_apart_and_keeps_no_failed_build(tmp_path, monkeypatch):
    def fetch(key, content):
        return CacheEntry("thing", [key], lambda: content + b"", doing="Building").get().read_bytes()

    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path))
    with pytest.raises(TypeError):
        fetch("a", None)
    assert [fetch("a", b"1"), fetch("a", b"2"), fetch("b", b"3")] == [b"1", b"1", b"3"]
    for number in (4, 5):
        files = {"main.cpp": '#include "part.h"\nextern "C" int get() { return N; }', "part.h": f"#define N {number}"}
        assert cpp.load(cpp.library(Source("a number", files, "main.cpp"), [])).get() == number

    (tmp_path / "file").touch()
    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path / "file"))
    with pytest.raises(BuildError, match="Set RESIDENT_RL_CACHE"):
        fetch("a", b"5")

"""When `translate` builds, and that nothing else shows it."""

import pickle
import warnings
from unittest import mock

import pytest
import torch

from envs.atari import AtariEnv, BuildError
from envs.atari.kernel.sources import PROFILER, PROGRAMS
from envs.atari.runtime import engine, kernels, translations
from envs.native import cpp
from envs.wrappers import ClipReward
from rl.runs.checkpoint import restore_checkpoint, save_checkpoint
from rl.training import trainer
from tests.envs.atari import cartridges, programs
from tests.helpers import make_trainer, same_weights, small, warmed_up


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes envs of a small ROM, in a cache that lacks its translation."""
    kernel = kernels.host_kernel()
    kernel.load(PROFILER)
    monkeypatch.setattr(kernel, "_programs", {PROFILER.name: kernel._programs[PROFILER.name]})
    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(translations, "_built", {})

    def make(translate):
        env = programs.make_env(tmp_path, cartridges.all_colours(262), "4K", translate=translate)
        env.reset(seed=0)
        return env

    return make


def forget_this_process():
    translations._built.clear()
    kernels.host_kernel()._programs.clear()


def test_true_builds_now_and_then_none_uses_the_cache_at_once_and_false_never(make, capsys):
    early = make(None)
    assert not early.translated and capsys.readouterr().err == ""
    built = make(True)
    assert built.translated
    assert [line.split()[0] for line in capsys.readouterr().err.splitlines()] == [
        "Translating",
        "Compiling",
        "Translated",
    ]

    forget_this_process()
    assert make(None).translated and capsys.readouterr().err == ""
    early.reset()
    assert early.translated

    never = make(False)
    never.expect_steps(None)
    assert not never.translated

    copy = pickle.dumps(built)
    forget_this_process()
    with mock.patch.dict(PROGRAMS, clear=True):
        programs.assert_same_history(programs.history(pickle.loads(copy), 3), programs.history(never, 3))


def test_none_changes_over_once_the_env_has_run_long_enough_and_no_result_shows_it(make, monkeypatch):
    # A step is 3 frames of 4 envs on one thread.
    monkeypatch.setitem(engine.FRAMES_WORTH_A_BUILD, "cpu", 10 * 3 * 4)
    env, never = make(None), make(False)
    programs.assert_same_history(programs.history(env, 9), programs.history(never, 9))
    assert not env.translated
    programs.assert_same_history(programs.history(env, 5), programs.history(never, 5))
    assert env.translated and not never.translated


@pytest.mark.parametrize("translate", [True, None])
def test_a_failed_build_warns_once_and_the_interpreter_continues(make, monkeypatch, translate):
    monkeypatch.setitem(engine.FRAMES_WORTH_A_BUILD, "cpu", 1)
    monkeypatch.setattr(cpp, "load", mock.Mock(side_effect=BuildError("The compiler was killed.")))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        envs = [make(translate), make(translate)]
        histories = [programs.history(env, 3) for env in envs]
    assert ["The compiler was killed" in str(each.message) for each in caught] == [True]
    assert not any(env.translated for env in envs)
    programs.assert_same_history(histories[1], programs.history(make(False), 3))


@pytest.mark.parametrize(
    ("total_steps", "captures", "builds"), [(1e3, False, False), (1e6, False, True), (1e3, True, True)]
)
def test_the_trainer_builds_first_for_a_long_run_or_a_graph(make, total_steps, captures, builds):
    env = ClipReward(make(None))
    with (
        mock.patch.object(translations.Translation, "build", return_value=None) as build,
        mock.patch.object(trainer.Trainer, "_new_graph", return_value=mock.Mock() if captures else None),
    ):
        make_trainer(small("dqn", f"total_steps={total_steps}", env="atari"), env=env)
    assert build.call_count == builds


def test_a_checkpoint_resumes_alike_with_and_without_it(tmp_path):
    first = warmed_up(make_trainer(small("dqn", "env.translate=true", env="atari")), 3)
    save_checkpoint(tmp_path, first)
    warmed_up(first, 20)
    second = make_trainer(small("dqn", "env.translate=false", env="atari"))
    restore_checkpoint(tmp_path, second)
    assert (first.env.translated, second.env.translated) == (True, False)
    assert same_weights(first.weights(), warmed_up(second, 20).weights())
    torch.testing.assert_close(first.env.state_dict(), second.env.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("per_warp", "fastest", "expected"),
    [(None, 0, (1, True)), (None, 8, (8, False)), (1, 8, (1, True)), (4, 0, (4, False))],
)
def test_on_a_gpu_it_waits_for_a_capture_to_end_and_the_timing_chooses_unless_told(per_warp, fastest, expected):
    gpu, setup = torch.device("cuda:0"), mock.Mock(**{"settings.frameskip": 4})

    def consoles(setup, count, device, width, program):
        return mock.Mock(device=device, width=width, program=program)

    with (
        mock.patch.multiple(engine, cuda_kernel=mock.DEFAULT, Consoles=consoles),
        mock.patch.object(torch, "from_numpy"),
        mock.patch.object(engine, "build_pool", return_value=mock.Mock(to=lambda _: mock.Mock(is_over=bool))),
        mock.patch.object(engine, "Translation", return_value=mock.Mock(**{"find.return_value": None})),
        mock.patch.object(engine, "best_shape", lambda *given: fastest if given[3] else 2),
        mock.patch.object(engine, "_is_capturing", side_effect=[True, False]),
    ):
        made = engine.Engine(
            setup, 64, gpu, exact_resets=False, translate=None, num_threads=1, consoles_per_warp=per_warp
        )
        made.expect_steps(None)
        assert (made.consoles.width, made.consoles.program) == (per_warp or 2, None)
        made.expect_steps(None)
        assert (made.consoles.width, bool(made.consoles.program)) == expected


@pytest.mark.gpu
def test_a_gpu_changes_over_and_equals_the_cpu():
    cpu = AtariEnv("seaquest", 5, max_episode_frames=200, translate=False)
    gpu = AtariEnv("seaquest", 5, "cuda", max_episode_frames=200, consoles_per_warp=1)
    cpu.reset(seed=0), gpu.reset(seed=0)
    for step in range(120):
        if step == 20:
            gpu.expect_steps(None)
        actions = cpu.sample_actions()
        assert torch.equal(gpu.step(actions.cuda()).obs.cpu(), cpu.step(actions).obs)
    assert gpu.translated
    torch.testing.assert_close(gpu.snapshot(), cpu.snapshot(), check_device=False)


def test_it_cannot_be_asked_for_with_several_consoles_in_a_warp():
    with (
        mock.patch("envs.atari._env._usable", torch.device),
        pytest.raises(ValueError, match="consoles_per_warp=4 cannot apply"),
    ):
        AtariEnv("pong", device="cuda:0", translate=True, consoles_per_warp=4)

"""The defaults on CUDA, several games in one run, and evaluation that stays on the device."""

import dataclasses
from unittest import mock

import pytest
import torch

from envs._trace import Trace
from envs.atari import AtariEnv
from rl.cli import gpu_defaults as card, evaluate, report
from rl.cli.settings import load_config
from rl.config.compose import group_options
from rl.device import ownership
from rl.errors import UserError
from rl.runs.run_dir import RunDir
from rl.training import evaluate as evaluation
from rl.training.scoreboard import Scoreboard
from tests.learning.helpers import ROOT, ScriptedEnv, curve, make_trainer, run_here, small
from tests.learning.test_evaluate import score
from tests.learning.test_residency import NoHostTensors


@pytest.mark.parametrize("agent", group_options("agent"))
def test_on_cuda_with_no_recipe_each_agent_starts_from_the_cards_settings(agent, caplog):
    caplog.set_level("INFO", "rl")
    on_cuda, named = load_config([f"agent={agent}"], has_gpu=True), load_config([f"agent={agent}", "recipe=card"])
    assert on_cuda == named and named.env.num_envs >= 64
    card.announce(named)
    assert not caplog.text
    card.announce(on_cuda)
    assert "recipe=none keeps the laptop's" in caplog.text
    assert load_config([f"agent={agent}", "recipe=none"], has_gpu=True) == load_config(
        [f"agent={agent}"], has_gpu=False
    )
    make_trainer([f"agent={agent}", "recipe=card", "env.exact_resets=true"], device="meta")


@pytest.mark.parametrize(
    ("arguments", "recipe", "num_envs"),
    [
        ("device=cuda env.num_envs=48", "card", 48),
        ("env.game=[pong,boxing,qbert]", "card", 129),
        ("device=cpu", None, 16),
        ("recipe=paper", "paper", 1),
        ("env=cartpole", None, 16),
        (f"agent={ROOT / 'examples/own_agent.yaml'}", None, 16),
        # These were valid beside the laptop's other settings, and are not beside the card's.
        ("replay.capacity=1e4", None, 16),
        ("agent=a2c env.num_envs=64", None, 64),
    ],
)
def test_a_users_choices_win(arguments, recipe, num_envs):
    config = load_config(arguments.split(), has_gpu=True)
    assert (config.recipe, config.env.num_envs) == (recipe, num_envs)


def test_the_replay_is_sized_to_the_free_memory_and_the_config_holds_that(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(card, "free_memory", lambda _: 2 * 7084 * 1001)
    arguments = [
        "recipe=card",
        "env.num_envs=4",
        "replay.min_size=8",
        "total_steps=1",
        "eval.episodes=0",
        "device=cpu",
        "threads=1",
    ]
    for name, chosen, capacity in (("a", [], 1000), ("b", ["replay.capacity=2000"], 2000)):
        run_here(*arguments, *chosen, f"run_dir={tmp_path / name}")
        assert RunDir(tmp_path / name).read_config()["replay"]["capacity"] == capacity
    assert caplog.text.count("to fit the free memory") == 1


def test_one_agent_plays_several_games_and_each_is_logged_evaluated_and_reported(tmp_path, capsys):
    # In 800 frames Pong's opponent scores, and in Freeway nobody can lose a point.
    settings = ["env.game=[pong, Freeway]", "env.max_episode_frames=800", "env.color_mode=ram", "log.every_steps=1024"]
    run = tmp_path / "run"
    summary = run_here(*small("dqn", *settings, "eval.episodes=3", "eval.num_envs=4", env="atari"), f"run_dir={run}")
    pong, freeway = (summary["games"][game]["eval_returns"] for game in ("pong", "freeway"))
    assert len(pong) == len(freeway) == 3 and max(pong) < 0 <= min(freeway)
    for tag in ("episode/return", "eval/return"):
        both, pong_mean, freeway_mean = (curve(run, tag + suffix)[0][1] for suffix in ("", "/pong", "/freeway"))
        assert pong_mean < 0 <= freeway_mean and both == pytest.approx((pong_mean + freeway_mean) / 2)
    evaluate.main([str(run), "device=cpu", "threads=1"])
    report.main([str(tmp_path)])
    output = capsys.readouterr().out
    assert "Score on pong: -" in output and "| pong | dqn on pong+freeway | 1 | -" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env.game=[pong,pong]", "different ones"),
        ("env.game=[]", "different ones"),
        ("env.game=[pong,ALE/Pong-v5]", "names a game twice"),
        ("env.game=[pong,brekout]", "breakout"),
        ("env.game=[pong,boxing] env.full_action_space=false", "share all 18"),
        ("env.game=[pong,boxing] env.num_envs=5", "multiple of the number of games"),
    ],
)
def test_a_bad_list_of_games_is_refused(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        run_here("device=cpu", *arguments.split(), f"run_dir={tmp_path / 'run'}")


def make_play(agent, device):
    arguments = small(agent, env="masked") if "lstm" in agent else small(agent, "env.exact_resets=true", env="atari")
    trainer = make_trainer(arguments, device=device)
    board = Scoreboard(4, trainer.device, games=6, limit=9)
    acting = {"epsilon": 0.1, "noise": True}
    return evaluation._Play(trainer.policy.eval(), trainer.env, board, acting, action_masks=True, seed=0)


@pytest.mark.residency
@pytest.mark.parametrize("agent", ["rainbow", "a2c", "pqn+lstm"])
def test_a_step_of_evaluation_stays_on_the_device_and_can_be_captured(agent):
    on_meta, on_cpu, traces = make_play(agent, "meta"), make_play(agent, "cpu"), []
    on_meta._acting["generator"] = None  # `meta` has none.
    with NoHostTensors():
        on_meta.step()
    on_cpu.step()  # The first makes a recurrent policy's state.
    for _ in range(30):
        with Trace() as trace:
            on_cpu.step()
        traces.append(trace)
    assert all(trace.calls == traces[0].calls and not trace.transfers for trace in traces)


def test_evaluation_asks_the_device_only_now_and_then():
    with mock.patch.object(Scoreboard, "progress", autospec=True, side_effect=Scoreboard.progress) as progress:
        assert score(ScriptedEnv([[1] * 100]), 3).returns == [100] * 3
    assert progress.call_count == 10  # 300 steps, 32 at a time.


def test_on_cuda_each_trainer_has_a_generator_state_of_its_own_for_its_graph(monkeypatch):
    @dataclasses.dataclass
    class Default:
        state: object = None

        def graphsafe_set_state(self, other):
            self.state = other

        def graphsafe_get_state(self):
            return self.state

    default, states = Default(), iter("ab")
    monkeypatch.setattr(ownership, "default_generator", lambda _: default)
    monkeypatch.setattr(ownership, "torch", mock.Mock(Generator=lambda _: next(states)))
    monkeypatch.setattr(ownership.Owner, "_active", lambda: None)
    first, second = (ownership.Owner(torch.device("cuda:0"), int) for _ in range(2))
    assert [owner.activate() or default.state for owner in (first, second, first)] == ["a", "b", "a"]
    default.state = "a, after a failed capture"
    assert [owner.activate() or default.state for owner in (second, first)] == ["b", "a, after a failed capture"]


@pytest.mark.gpu
def test_a_captured_evaluation_gives_the_eager_ones_scores():
    policy = make_trainer(small("a2c", env="atari"), device="cuda:0").policy
    env = AtariEnv("pong", 3, "cuda", max_episode_frames=2000)
    learners = [load_config([f"learner.cuda_graph={each}"]).learner for each in (True, False)]
    results = [
        evaluation.evaluate(policy, env, episodes=5, epsilon=0.1, seed=0, learner=each) for each in learners
    ]
    assert results[0] == results[1]

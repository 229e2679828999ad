"""Scores are the env's own, and evaluation sees the env as training saw it."""

import json
from contextlib import closing

import gymnasium
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit, vector

import rl
from envs.atari import AtariEnv
from envs.bridge import from_gymnasium
from envs.bridge._carrying import read_wrappers, write_wrappers
from envs.cartpole import CartPoleEnv
from rl.cli import evaluate as command
from rl.errors import UserError
from rl.evaluation import protocol
from rl.training.collector import Collector
from tests.envs.bridge.habits import Goal, Lives, Pays
from tests.evaluation.test_evaluate import score
from tests.helpers import curve, run_here, small

HABITS = "tests.envs.bridge.habits"


def gym(*overrides, agent="dqn"):
    return small(agent, "env.max_episode_steps=null", "total_steps=128", *overrides, env="gym")


def clipped(env):
    return ClipReward(env, -1, 1)


def recorded():
    return clipped(RecordEpisodeStatistics(Pays()))


def batch_of(make, mode):
    return SyncVectorEnv([make] * 2, autoreset_mode=mode)


# Each game is ten rewards of 5.
SCORED = {
    "under ClipReward": lambda: from_gymnasium(recorded, 2),
    "under lives": lambda: from_gymnasium(lambda: Lives(recorded()), 2),
    "lives alone": lambda: from_gymnasium(lambda: Lives(Pays()), 2),
    "cut by a limit above": lambda: from_gymnasium(
        lambda: TimeLimit(clipped(RecordEpisodeStatistics(Pays(steps=99))), 10)
    ),
    "next-step": lambda: from_gymnasium(batch_of(recorded, AutoresetMode.NEXT_STEP)),
    "same-step": lambda: from_gymnasium(batch_of(recorded, AutoresetMode.SAME_STEP)),
    "lives in a vector env": lambda: from_gymnasium(batch_of(lambda: Lives(recorded()), AutoresetMode.NEXT_STEP)),
    "vector wrappers": lambda: from_gymnasium(
        vector.ClipReward(vector.RecordEpisodeStatistics(batch_of(Pays, AutoresetMode.NEXT_STEP)), -1, 1)
    ),
}


def logged(env, steps):
    collector = Collector(env, seed=0)
    for _ in range(steps):
        collector.step(torch.zeros(env.num_envs, dtype=torch.int64))
    returns, lengths, count = collector.statistics.overall.totals.tolist()
    return returns / count, lengths / count


@pytest.mark.parametrize("make", SCORED.values(), ids=SCORED)
def test_where_the_env_reports_its_games_that_is_the_score(make):
    assert logged(make(), 32) == (50, 10)
    assert score(make(), 4).returns == [50] * 4


def test_stable_baselines_monitor_reports_too():
    monitor = pytest.importorskip("stable_baselines3.common.monitor", reason="needs the extra `bench`")
    assert logged(from_gymnasium(lambda: Lives(clipped(monitor.Monitor(Pays())))), 32) == (50, 10)


def test_envpools_clipped_rewards_and_lives_do_not_reach_the_score():
    envpool = pytest.importorskip("envpool", reason="needs the extra `bench`")
    envs = (
        envpool.make_gymnasium("Qbert-v5", reward_clip=both, episodic_life=both, noop_max=1) for both in (False, True)
    )
    plain, changed = (score(from_gymnasium(env), 1, epsilon=1.0).returns[0] for env in envs)
    assert plain >= 25 and changed >= 25 and changed % 25 == 0


def test_a_reward_wrapper_with_no_recorder_under_it_is_pointed_out():
    with pytest.warns(UserWarning, match="as ClipReward changes them.*RecordEpisodeStatistics under it"):
        from_gymnasium(lambda: RecordEpisodeStatistics(clipped(Pays())))
    with pytest.warns(UserWarning, match="reward_clipping=false"):
        from_gymnasium("ALE/Pong-v5", 1, vectorization="vector").close()


@pytest.mark.parametrize("terse", [False, True])
@pytest.mark.parametrize("mode", [None, *list(AutoresetMode)[:2]])
def test_a_success_rate_is_of_all_episodes(mode, terse):
    def make():
        return from_gymnasium(batch_of(lambda: Goal(terse), mode) if mode else lambda: Goal(terse), 2)

    trainer = rl.make_trainer(make(), "a2c", {"agent.rollout_steps": 24})
    trainer.iterate()
    assert trainer.report().scalars["episode/success_rate"] == 0.25
    assert score(make(), 8).success_rate == 0.25
    assert score(from_gymnasium(Pays), 1).success_rate is None


def test_a_run_logs_its_success_rates(tmp_path):
    summary = run_here(*gym(f"env.factory={HABITS}.Goal", "eval.episodes=8", "eval.num_envs=1"), f"run_dir={tmp_path}")
    assert curve(tmp_path, "episode/success_rate") == curve(tmp_path, "eval/success_rate") == [(128, 0.25)]
    assert summary["eval_success_rate"] == 0.25


def test_workers_report_scores_and_successes_and_carry_their_wrappers():
    wrappers = [RecordEpisodeStatistics, clipped, "gymnasium.wrappers.NormalizeObservation"]
    wrappers[1] = {"_target_": ClipReward, "max_reward": 1}
    with closing(from_gymnasium(Goal, 1, wrappers=wrappers, vectorization="async")) as env:
        result = score(env, 4)
        assert (result.returns, result.success_rate) == ([10] * 4, 0.25)
        (learned,) = read_wrappers(env)
        learned["NormalizeObservation.1.obs_rms.mean"].fill_(-99)
        write_wrappers(env, [learned], frozen=True)
        assert env.reset()[0] > 50


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers.NormalizeObservation", f"{HABITS}.SavedCentred"])
def test_evaluation_and_a_resumed_run_get_what_the_wrappers_learned(tmp_path, monkeypatch, wrapper):
    seen, act = [], rl.Policy.act
    monkeypatch.setattr(rl.Policy, "act", lambda self, obs, **rest: seen.append(obs.item()) or act(self, obs, **rest))
    settings = [f"env.factory={HABITS}.Pays", "env.kwargs.shown=1000", f"env.wrappers=[{wrapper}]", "env.num_envs=1"]
    run_here(*gym(*settings, "eval.episodes=1", "total_steps=400"), f"run_dir={tmp_path}")
    in_the_run, seen[:] = seen[:], []
    # In training the first observation lay below the mean. To a fresh wrapper it is the mean, or far above it.
    assert -6 < in_the_run[0] < -1
    command.main([str(tmp_path), "device=cpu", "threads=1"])
    assert seen == in_the_run
    run_here(f"resume={tmp_path}", "total_steps=408")
    assert 0 < abs(seen[10] - in_the_run[0]) < 0.4


def test_a_vector_env_that_never_ends_is_cut_off_and_that_is_said(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(protocol, "VECTOR_STEP_LIMIT", 7)
    settings = [f"env.factory={HABITS}.endless", "env.vectorization=vector", "eval.episodes=5", "eval.num_envs=2"]
    summary = run_here(*gym(*settings), f"run_dir={tmp_path}")
    assert (summary["eval_returns"], summary["eval_truncated"]) == ([35] * 5, 5)
    assert "scored after at most 7 steps" in summary["eval_protocol"]
    assert "5 of 5 games had not ended after 7 steps" in caplog.text and "eval.max_episode_steps" in caplog.text


def test_the_limit_that_an_env_was_given_is_in_the_protocol(tmp_path, monkeypatch):
    monkeypatch.setattr("envs.bridge.worker.factory.DEFAULT_STEP_LIMIT", 6)
    summary = run_here(*gym(f"env.factory={HABITS}.Pays", "eval.episodes=2"), f"run_dir={tmp_path}")
    assert (summary["eval_protocol"], summary["eval_truncated"]) == ("at most 6 steps", 2)


def test_a_policy_is_evaluated_on_another_variant_if_the_spaces_fit(tmp_path, capsys):
    run_here(*gym(f"env.factory={HABITS}.Pays", "env.kwargs.steps=4"), f"run_dir={tmp_path}")
    before = json.loads((tmp_path / "summary.json").read_text())
    command.main([str(tmp_path), "device=cpu", "threads=1", "env.kwargs.steps=3", "env.kwargs.shown=2"])
    output = capsys.readouterr().out
    assert "Score: 15.0 " in output and "steps=3, shown=2" in output
    with pytest.raises(
        UserError, match=r"trained on obs float32 \[1\] and 2 actions, and does not fit obs float32 \[3\]"
    ):
        command.main([str(tmp_path), "device=cpu", "threads=1", "env.kwargs.level=3"])
    assert json.loads((tmp_path / "summary.json").read_text()) == before


@pytest.mark.parametrize(("field", "step"), [("reward", "reward"), ("obs", "obs")])
def test_a_value_that_is_not_finite_is_blamed_on_the_env_and_the_run_is_saved(tmp_path, field, step):
    message = rf"The env Spoilt gave a value of {step} that is NaN.*step_000000000176 is intact.*Fix the env"
    with pytest.raises(UserError, match=message):
        run_here(
            *gym(f"env.factory={HABITS}.Spoilt", f"env.kwargs.field={field}", "total_steps=999"), f"run_dir={tmp_path}"
        )
    with pytest.raises(RuntimeError, match=f"value of {step}"):
        score(from_gymnasium(f"{HABITS}:Spoilt-v0", kwargs={"field": field}), 9)


@pytest.mark.parametrize("field", ["obs", "reward"])
def test_a_native_env_is_blamed_too_and_nothing_spoilt_is_saved(field):
    class Spoiling(CartPoleEnv):
        def step(self, actions):
            step = super().step(actions)
            return step._replace(**{field: getattr(step, field) / 0})

    trainer = rl.make_trainer(Spoiling(2), "a2c")
    trainer.iterate()
    for check in (trainer.report, trainer.require_sound):
        with pytest.raises(RuntimeError, match=f"The env Spoiling gave a value of {field}"):
            check()


def test_an_atari_env_under_a_foreign_wrapper_says_what_it_loses_and_keeps_its_lives():
    atari = AtariEnv("breakout", 2, exact_resets=True)
    with pytest.warns(UserWarning, match="Under VectorWrapper, AtariEnv is no longer a device env"):
        env = from_gymnasium(gymnasium.vector.VectorWrapper(atari))
    env.reset(seed=0)
    assert any(env.step(torch.ones(2, dtype=torch.int64)).info["life_lost"].any() for _ in range(100))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Pays(), {"kwargs": {"level": 2}}, "no effect on an env that is already made"),
        (lambda: SyncVectorEnv([Pays] * 2), {"num_envs": 8}, "num_envs=8 has no effect"),
        (lambda: SyncVectorEnv([Pays]), {"vectorization": "async"}, "async has no effect"),
        (lambda: TimeLimit(Pays(), 5), {"max_episode_steps": 9}, "own TimeLimit ends an episode after 5"),
    ],
)
def test_an_argument_that_cannot_apply_is_pointed_out(source, options, message):
    with pytest.warns(UserWarning, match=message):
        from_gymnasium(source, **options)

"""Scores are the env's own, and evaluation sees the env as training saw it."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import (
    ClipReward,
    NormalizeReward,
    RecordEpisodeStatistics,
    TimeAwareObservation,
    TimeLimit,
    TransformReward,
    vector,
)

import rl
from envs.atari import AtariEnv
from envs.bridge import from_gymnasium
from envs.bridge._carrying import read_wrappers, write_wrappers
from envs.cartpole import CartPoleEnv
from envs.wrappers import Wrapper
from rl.cli import evaluate as command
from rl.errors import UserError
from rl.evaluation import protocol
from rl.training.collector import Collector
from tests.envs.bridge.habits import Goal, Lives, Pays
from tests.evaluation.test_evaluate import score
from tests.helpers import ScriptedEnv, curve, run_here, small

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


class Repeats(gymnasium.Wrapper):
    """Takes two steps for one, and pays a tenth. It reads and writes the env's attributes through `self.env`."""

    def step(self, action):
        self.env.shown = self.env.count
        first, (obs, reward, *rest) = self.env.step(action)[1], self.env.step(action)
        assert self.unwrapped.shown == self.unwrapped.count - 2
        return obs, (first + reward) / 10, *rest


class Pauses(gymnasium.Wrapper):
    """Ends an episode at every third step and plays on, with no `was_real_done` to say so."""

    obs = None

    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        self.obs = None if terminated else obs
        return obs, 1, terminated or self.unwrapped.count % 3 == 0, truncated, info

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed) if self.obs is None or seed is not None else (self.obs, {})


class DeviceRepeats(Wrapper):
    """Takes two steps for one, scales the rewards in place, and calls each step the end of an episode."""

    def step(self, actions):
        first, second = self.env.step(actions), self.env.step(actions)
        return second._replace(reward=second.reward.add_(first.reward).div_(10), terminated=second.reward > 0)


def tenth(reward):
    return reward / 10


TENTH, VECTOR_TENTH = ({"_target_": kind, "func": tenth} for kind in (TransformReward, vector.TransformReward))
NEXT, SAME = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
# Each game is ten rewards of 5, and each entry has the first reward that the agent gets.
WRAPPED = {
    "ClipReward": (lambda: from_gymnasium(Pays, 2, wrappers=[clipped]), 1),
    "NormalizeReward": (lambda: from_gymnasium(Pays, wrappers=[NormalizeReward]), NormalizeReward),
    "a recorder above": (lambda: from_gymnasium(Pays, wrappers=[TENTH, RecordEpisodeStatistics]), 0.5),
    "two steps for one": (lambda: from_gymnasium(Pays, wrappers=[Repeats]), 1),
    "lives of its own kind": (lambda: from_gymnasium(Pays, wrappers=[Pauses]), 1),
    "lives beneath": (lambda: from_gymnasium(lambda: Lives(Pays()), wrappers=[TENTH, RecordEpisodeStatistics]), 0.5),
    "in the factory": (lambda: from_gymnasium(lambda: RecordEpisodeStatistics(clipped(Pays())), wrappers=[TENTH]), 0.1),
    "next-step": (lambda: from_gymnasium(batch_of(Pays, NEXT), wrappers=[VECTOR_TENTH]), 0.5),
    "same-step, with a recorder above": (
        lambda: from_gymnasium(batch_of(Pays, SAME), wrappers=[VECTOR_TENTH, vector.RecordEpisodeStatistics]),
        0.5,
    ),
    "a made vector env": (lambda: from_gymnasium(vector.ClipReward(batch_of(Pays, NEXT), -1, 1)), 1),
    "inside a vector env": (
        lambda: from_gymnasium(batch_of(lambda: RecordEpisodeStatistics(clipped(Pays())), NEXT)),
        1,
    ),
    "on the device": (
        lambda: from_gymnasium(ScriptedEnv([[5] * 10], ending="terminated"), wrappers=[DeviceRepeats]),
        1,
    ),
}


@pytest.mark.parametrize(("make", "reward"), WRAPPED.values(), ids=WRAPPED)
def test_the_score_is_from_beneath_the_wrappers_and_the_agent_learns_from_above_them(make, reward):
    assert logged(make(), 32)[0] == 50
    assert score(make(), 4).returns == [50] * 4
    if reward is NormalizeReward:
        (twin := NormalizeReward(Pays())).reset()
        reward = twin.step(0)[1]
    env = make()
    assert Collector(env, seed=0).step(torch.zeros(env.num_envs).long()).reward[0].item() == pytest.approx(reward)


def test_a_wrapper_that_makes_one_reward_of_several_objectives_gives_the_score():
    wrapper = {"_target_": TransformReward, "func": np.sum}
    assert score(from_gymnasium(Pays, kwargs={"rewards": np.ones((2, 3))}, wrappers=[wrapper]), 1).returns == [30]


class Tenth(Wrapper):
    def step(self, actions):
        assert self.env.game == "pong"
        step = self.env.step(actions)
        return step._replace(reward=step.reward / 10)


def test_a_wrapper_of_our_atari_env_changes_no_score(tmp_path):
    settings = ["env.num_envs=1", "env.exact_resets=true", "env.max_episode_frames=300", "env.max_noop_steps=0"]
    settings += [f"env.wrappers=[{__name__}.Tenth]", "total_steps=80", "eval.episodes=1", "agent.warmup_steps=80"]
    summary = run_here(*small("a2c", *settings, env="atari"), f"run_dir={tmp_path}")
    assert summary["eval_return"] == curve(tmp_path, "episode/return")[0][1] == -1


def test_ales_vector_env_gives_the_games_score_and_still_clips_what_is_learned():
    options = {"num_threads": 1, "max_num_frames_per_episode": 800}
    env = from_gymnasium("ALE/SpaceInvaders-v5", kwargs=options, vectorization="vector")
    twin = gymnasium.make_vec("ALE/SpaceInvaders-v5", reward_clipping=False, **options)
    env.reset(seed=0), twin.reset(seed=0)
    steps = [env.step(torch.tensor([1])) for _ in range(150)]
    raw = [twin.step(np.array([1]))[1].item() for _ in steps]
    assert [step.info["raw_reward"].item() for step in steps] == raw and max(raw) >= 5
    assert [step.reward.item() for step in steps] == [min(each, 1) for each in raw]
    from_gymnasium(twin)
    with pytest.raises(ValueError, match="clips the game's score"):
        from_gymnasium(gymnasium.make_vec("ALE/Pong-v5", num_threads=1))
    with pytest.raises(ValueError, match="no whole game's score"):
        from_gymnasium("ALE/Pong-v5", kwargs=options | {"episodic_life": True}, vectorization="vector")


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
    wrappers = [clipped, RecordEpisodeStatistics, "gymnasium.wrappers.NormalizeObservation"]
    wrappers[0] = {"_target_": ClipReward, "max_reward": 1}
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


def limited():
    return TimeLimit(Pays(steps=99), 10)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (f"env.factory={__name__}.limited env.max_episode_steps=1000", "at most 10 steps"),
        ("env.id=CartPole-v1", "at most 500 steps"),
        ("env.id=CartPole-v1 env.max_episode_steps=1000", "at most 1,000 steps"),
        ("env.id=MiniGrid-DoorKey-5x5-v0 env.obs_keys=[direction]", "at most 250 steps"),
        (
            "env.factory=tests.envs.bridge.simulators.Counter",
            "at most 27,000 steps, cut short by the env itself within 3 steps",
        ),
    ],
)
def test_the_protocol_has_the_limit_that_held(tmp_path, env, said):
    summary = run_here(*gym(*env.split(), "eval.episodes=1", "total_steps=8"), f"run_dir={tmp_path}")
    assert summary["eval_protocol"] == said


def test_wrappers_find_our_limit_beneath_them_and_it_counts_the_agents_steps():
    def time_left(env):
        return TimeAwareObservation(env, normalize_time=True)

    env = from_gymnasium("CartPole-v1", wrappers=[time_left, RecordEpisodeStatistics], max_episode_steps=4)
    env.reset(seed=0)
    last = [env.step(torch.tensor([step % 2])) for step in range(4)][-1]
    assert last.truncated and last.info["final_obs"][0, -1] == 1 and last.info["final_info"]["episode"]["l"] == 4
    skipping = from_gymnasium(Pays, wrappers=[Repeats], max_episode_steps=3)
    assert logged(skipping, 6) == (30, 3)


def test_a_policy_is_evaluated_on_another_variant_if_the_spaces_fit(tmp_path, capsys):
    run_here(*gym(f"env.factory={HABITS}.Pays", "env.kwargs.steps=4"), f"run_dir={tmp_path}")
    before = json.loads((tmp_path / "summary.json").read_text())
    command.main([str(tmp_path), "device=cpu", "threads=1", "env.kwargs.steps=3", "env.kwargs.shown=2"])
    output = capsys.readouterr().out
    assert "Score: 15.0 " in output and "steps=3, shown=2" in output
    with pytest.raises(
        UserError, match=r"trained on obs float32 \[1\] and 2 actions.*does not fit observations of shape \(3,\)"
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
        (lambda: SyncVectorEnv([Pays] * 2), {"num_envs": 8}, "num_envs=8 has no effect"),
        (lambda: SyncVectorEnv([Pays]), {"vectorization": "async"}, "async has no effect"),
    ],
)
def test_an_argument_that_cannot_apply_is_pointed_out(source, options, message):
    with pytest.warns(UserWarning, match=message):
        from_gymnasium(source, **options)


def test_kwargs_for_an_env_that_is_already_made_are_refused():
    with pytest.raises(ValueError, match="already made"):
        from_gymnasium(Pays(), kwargs={"level": 2})

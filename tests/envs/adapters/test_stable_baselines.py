"""`to_sb3` against Stable-Baselines3's own vector env over ALE, and under its algorithms."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from envs.adapters import to_sb3
from envs.atari import AtariEnv, make_env
from envs.bridge import from_gymnasium
from envs.cartpole import CartPoleEnv
from tests.envs.adapters.peers import ID, SETTINGS, ale_env, assert_same_last_obs, plan
from tests.helpers import long


@pytest.fixture
def sb3():
    """Only the process that runs these tests pays for the import."""
    return pytest.importorskip("stable_baselines3")


def test_it_equals_the_librarys_own_vector_env_over_ale(sb3, device):
    ours = to_sb3(AtariEnv("breakout", 2, device, **SETTINGS))
    theirs = sb3.common.vec_env.DummyVecEnv([lambda: sb3.common.monitor.Monitor(ale_env())] * 2)
    assert isinstance(ours, sb3.common.vec_env.VecEnv)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.seed(0) == theirs.seed(0)
    assert_array_equal(ours.reset(), theirs.reset())
    endings = []
    for actions in plan():
        (*found, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        for value, expected_value in zip(found, expected, strict=True):
            assert_array_equal(value, expected_value, strict=True)
        for info, other in zip(infos, expected_infos, strict=True):
            assert info["TimeLimit.truncated"] == other["TimeLimit.truncated"]
            assert ("episode" in info) == ("terminal_observation" in info) == ("episode" in other)
            if "episode" in other:
                endings.append(not other["TimeLimit.truncated"])
                assert [info["episode"][key] for key in "rl"] == [other["episode"][key] for key in "rl"]
                last = info["terminal_observation"], other["terminal_observation"]
                assert_same_last_obs(*last, terminated=endings[-1])
    assert endings == [True, False]


def test_its_evaluation_of_the_training_preset_gives_a_whole_games_raw_score(sb3):
    class Hopping:
        def predict(self, obs, **_):
            return np.array([3]), None

    settings = {"color_mode": "ram", "repeat_prob": 0, "max_noop_steps": 0, "exact_resets": True}
    env, dones = to_sb3(make_env("qbert", "training", **settings)), []
    scores, lengths = sb3.common.evaluation.evaluate_policy(
        Hopping(), env, 1, return_episode_rewards=True, callback=lambda names, _: dones.append(names["done"])
    )
    whole = AtariEnv("qbert", **settings)
    whole.reset(seed=0)
    steps = [whole.step(torch.tensor([3])) for _ in range(lengths[0])]
    assert steps[-1].terminated and sum(dones) == 4  # One for each life.
    assert scores == [sum(step.reward.item() for step in steps)] and scores[0] >= 25


def test_ppo_trains_on_the_training_preset_and_its_seed_decides_the_play(sb3):
    def trained():
        env = to_sb3(make_env("seaquest", "training", num_envs=2, max_episode_frames=60))
        model = sb3.PPO("CnnPolicy", env, n_steps=16, batch_size=32, n_epochs=1, seed=0, policy_kwargs=small)
        before = model.policy.action_net.weight.clone()
        model.learn(32)
        assert not torch.equal(model.policy.action_net.weight, before)
        return model

    small = {"ortho_init": False, "features_extractor_kwargs": {"features_dim": 16}}
    first, second = trained(), trained()
    assert len(first.ep_info_buffer) >= 2
    assert_array_equal(first.rollout_buffer.observations, second.rollout_buffer.observations)


@long
def test_ppo_learns_a_device_env(sb3):
    model = sb3.PPO("MlpPolicy", to_sb3(CartPoleEnv(8)), n_steps=128, seed=0).learn(30_000)
    assert sb3.common.evaluation.evaluate_policy(model, to_sb3(CartPoleEnv(8)))[0] > 150


def test_it_draws_each_env_and_refuses_what_a_batch_cannot_do(sb3):
    inner = AtariEnv("breakout", 2, render_mode="rgb_array", **SETTINGS)
    env = to_sb3(inner)
    env.reset()
    assert_array_equal(env.render(), inner.render().flatten(0, 1))
    assert env.get_attr("game", [1]) == ["breakout"] and not env.has_attr("action_masks")
    for act in (lambda: env.set_attr("game", 1), lambda: env.env_method("reset"), lambda: env.set_options({"a": 1})):
        with pytest.raises(NotImplementedError, match="one batch"):
            act()
    next_step = to_sb3(from_gymnasium("CartPole-v1", 2, vectorization="vector"))
    next_step.reset()
    with pytest.raises(ValueError, match="same-step autoreset"):
        next_step.step(np.array([0, 0]))


def test_another_kind_of_env_and_a_missing_library_are_named(monkeypatch):
    with pytest.raises(TypeError, match="takes a DeviceEnv"):
        to_sb3(gymnasium.make(ID, **SETTINGS))
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(ModuleNotFoundError, match="pip install stable-baselines3"):
        to_sb3(CartPoleEnv())

"""TorchRL's `GymWrapper` over our envs, against the same over ALE."""

import gymnasium
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

from envs.atari import AtariEnv, make_env
from tests.envs.adapters.peers import ID, SETTINGS, ale_env, assert_same_last_obs, plan


@pytest.fixture
def torchrl_envs():
    return pytest.importorskip("torchrl.envs")


def rollout(torchrl_envs, env, actions):
    def policy(tensordict):
        return tensordict.set("action", next(steps))

    steps = iter(torch.from_numpy(actions))
    wrapped = torchrl_envs.GymWrapper(env, categorical_action_encoding=True)
    torchrl_envs.check_env_specs(wrapped)
    wrapped.set_seed(0)
    return wrapped.rollout(len(actions), policy, break_when_any_done=False).reshape(-1)


ENVS = {
    "single": lambda: gymnasium.make(ID, **SETTINGS),
    "AtariEnv": lambda: AtariEnv("breakout", 2, **SETTINGS),
    "Disabled": lambda: gymnasium.make_vec(ID, 2, autoreset_mode="Disabled", **SETTINGS),
}


@pytest.mark.parametrize("name", ENVS)
def test_a_rollout_equals_one_over_ale(torchrl_envs, name):
    actions = plan()[:, 0] if name == "single" else plan()
    peer = ale_env() if name == "single" else SyncVectorEnv([ale_env] * 2, autoreset_mode="Disabled")
    ours, theirs = rollout(torchrl_envs, ENVS[name](), actions), rollout(torchrl_envs, peer, actions)
    for key in ("observation", ("next", "reward"), ("next", "terminated"), ("next", "truncated")):
        assert torch.equal(ours[key], theirs[key].to(ours[key].dtype)), key
    for found, expected in zip(ours["next"], theirs["next"], strict=True):
        assert_same_last_obs(found["observation"], expected["observation"], terminated=expected["terminated"])
    assert ours["next", "terminated"].sum() == 1


def test_the_training_preset_ends_an_episode_at_each_life(torchrl_envs):
    data = rollout(torchrl_envs, make_env("breakout", "training", **SETTINGS), plan()[:, :1])
    assert data["next", "terminated"].sum() == 5

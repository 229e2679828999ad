import itertools

import gymnasium
import numpy as np
import pytest
import torch

from envs.cartpole import CartPoleEnv
from tests.helpers import AGENTS, long, run_here


def test_steps_equal_gymnasiums(device):
    env, reference = CartPoleEnv(8, device), gymnasium.make("CartPole-v1").unwrapped
    assert env.single_observation_space == reference.observation_space
    obs, _ = env.reset(seed=0)
    endings = set()
    for step in range(200):
        # Half the envs fall. The others balance at a slant, and so run off the track.
        leaning = (obs[:, 2] + 0.5 * obs[:, 3] > 0.08).long()
        actions = torch.cat([torch.full((4,), step // 9 % 2, device=device), leaning[4:]])
        before, (obs, reward, terminated, _, info) = obs, env.step(actions)
        for i in range(8):
            reference.reset()
            reference.state = before[i].double().cpu().numpy()
            expected, *outcome, _, _ = reference.step(actions[i].item())
            np.testing.assert_allclose(info["final_obs"][i].cpu(), expected, atol=1e-5)
            assert [reward[i], terminated[i]] == outcome
            if terminated[i]:
                endings.add("track" if abs(expected[0]) > 2.4 else "angle")
        assert torch.equal(obs[~terminated], info["final_obs"][~terminated])
        assert (obs[terminated].abs() <= 0.05).all()
    assert endings == {"track", "angle"}


def test_the_limit_truncates_every_episode_on_time():
    env = CartPoleEnv(2, max_episode_steps=3)
    env.reset(seed=0)
    assert [env.step(torch.tensor([0, 1])).truncated.all().item() for _ in range(6)] == [False, False, True] * 2


def test_starts_are_uniform_and_independent():
    env = CartPoleEnv(5000)
    starts = torch.cat([env.reset(seed=0)[0], env.reset()[0]], dim=1)
    assert (starts.histc(10, -0.05, 0.05) / starts.numel()).tolist() == pytest.approx([0.1] * 10, abs=0.01)
    assert (starts.T.corrcoef() - torch.eye(8)).abs().max() < 0.06


def test_a_saved_state_gives_the_same_future_and_results_belong_to_the_caller():
    env, twin, push = CartPoleEnv(3), CartPoleEnv(3), torch.ones(3, dtype=torch.int64)
    env.reset(seed=0)
    state = env.state_dict()
    kept = [env.step(push).obs for _ in range(40)]
    twin.load_state_dict(state)
    assert all(torch.equal(obs, twin.step(push).obs) for obs in kept)


@long
@pytest.mark.parametrize(("agent", "seed"), [*itertools.product([*AGENTS, "pqn", "btr", "ppo", "qrdqn"], range(5))])
def test_each_agent_solves_it_with_its_defaults(tmp_path, agent, seed):
    summary = run_here(f"agent={agent}", "env=cartpole", f"seed={seed}", f"run_dir={tmp_path}")
    assert summary["eval_return"] >= 475


@pytest.mark.parametrize(
    ("agent", "steps"), [pytest.param("dqn", 20_000, marks=long), ("rainbow", 20_000), ("a2c", 100_000)]
)
def test_the_agents_soon_balance_far_longer_than_chance(tmp_path, agent, steps):
    # Random play lasts about 22 steps.
    assert (
        run_here(f"agent={agent}", "env=cartpole", f"total_steps={steps}", f"run_dir={tmp_path}")["eval_return"] > 100
    )

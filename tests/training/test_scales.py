"""The scales of inputs, rewards and values fit themselves to the env."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import rl
from envs.bridge import from_gymnasium
from rl.config.loading import load_config
from rl.errors import EnvError, UserError
from rl.networks.rewards import RewardScale
from rl.networks.scaling import BoxScaler
from tests.helpers import long, make_trainer, run_here, small

TINY = {"network.hidden_units": 16, "network.vector_units": [16]}
REPLAY = {"replay.min_size": 64, "replay.capacity": 4096, "agent.batch_size": 32, "agent.target_period_updates": 5}


class Gold(gymnasium.Env):
    """It pays for naming a visible bit, 50 times. A second, useless input is 0 until step 15 and then rises."""

    observation_space, action_space = Box(0, np.inf, (2,)), Discrete(2)

    def __init__(self, pay=1.0, gold=1.0):
        self.pay, self.gold = pay, gold

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.bit = self.np_random.integers(2)
        return np.array([self.bit, self.gold * max(self.t - 15, 0)], np.float32)

    def step(self, action):
        reward = self.pay * float(action == self.bit)
        self.t += 1
        return self.observe(), reward, self.t == 50, False, {}


class Steady(Gold):
    """It pays the same on every step, and is only ever truncated. So every value is pay / (1 - discount)."""

    def step(self, action):
        self.t += 1
        return self.observe(), self.pay, False, self.t == 10, {}


def trained(agent, env, steps, settings, **kwargs):
    trainer = rl.make_trainer(from_gymnasium(env, 8, kwargs=kwargs), agent, settings)
    while trainer.steps < steps:
        trainer.iterate()
    return trainer


def bits_named(policy, gold):
    obs = torch.tensor([[bit, gold * max(t - 15, 0)] for t in range(50) for bit in (0, 1)])
    return (policy(obs).argmax(dim=1) == obs[:, 0]).sum().item() / 2


@pytest.mark.parametrize(("agent", "steps", "settings"), [("ppo", 8_000, {}), ("dqn", 4_000, {"replay.min_size": 100})])
def test_an_input_that_first_moves_after_the_warm_up_does_not_stop_learning(agent, steps, settings):
    assert bits_named(trained(agent, Gold, steps, settings, gold=1000.0).policy, 1000.0) == 50


def test_a_new_room_is_scaled_down_and_a_screen_that_behaves_is_left_alone():
    torch.manual_seed(0)
    scaler = BoxScaler(Box(0, 255, (1, 20, 20), np.uint8), stacked=False, clips=True)
    first, second = torch.randint(3, (2, 64, 1, 20, 20), dtype=torch.uint8)
    scaler.calibrate(first)
    before = scaler(second)
    scaler.refit(second)
    assert torch.equal(scaler(second), before)
    scaler.refit(room := second + 200)
    assert scaler(room).square().mean().item() == pytest.approx(1)


def test_one_outlier_is_clipped_and_costs_its_element_a_factor_of_five_at_most():
    scaler = BoxScaler(Box(-np.inf, np.inf, (2,)), stacked=False, clips=True)
    scaler.calibrate(usual := torch.tensor([[-1.0, -1.0], [1.0, 1.0]]))
    outlier = torch.tensor([[1.0, 1e9]])
    assert scaler(outlier).tolist() == [[0.25, 10]]
    scaler.refit(outlier)
    assert scaler(usual)[1].tolist() == pytest.approx([0.25, 0.05])


def test_the_peak_is_the_largest_discounted_sum_and_one_outlier_counts_as_four_peaks():
    scale, sums, peaks = RewardScale(None), torch.zeros(1), []
    for reward, terminal in [(0, False), (-2, False), (2, True), (1, True), (1e9, True)]:
        scale.measure(sums, torch.tensor([float(reward)]), torch.tensor([terminal]), discount=0.5, gather=lambda x: x)
        peaks.append(scale.peak.item())
    assert peaks == [0, 2, 0.5 * 2 + 2, 3, 4 * 3]


@pytest.mark.parametrize("agent", ["dqn", "rainbow", "btr", "qrdqn", "drq", "ppo", "a2c", "pqn"])
def test_the_size_of_the_rewards_changes_nothing_but_the_units_of_the_values(agent):
    settings = TINY | ({"agent.warmup_steps": 64} if agent in ("ppo", "a2c", "pqn") else REPLAY)
    # Powers of two scale without rounding.
    low, high = (trained(agent, Gold, 600 if agent == "ppo" else 200, settings, pay=pay) for pay in (2**-10, 2**10))
    torch.testing.assert_close(low.policy.body.state_dict(), high.policy.body.state_dict(), rtol=0, atol=0)
    tag = "train/value" if agent in ("ppo", "a2c") else "train/q_value"
    assert high.report().scalars[tag] == pytest.approx(2**20 * low.report().scalars[tag])


@pytest.mark.parametrize(
    ("agent", "scale"), [("dqn", 0.005), ("dqn", None), ("rainbow", None), ("rainbow", 0.2), ("a2c", 0.005)]
)
def test_values_reach_the_true_return_in_the_envs_units(agent, scale):
    # Scaled by 0.2 the return is 60, so Rainbow's support must double three times.
    settings = TINY | {"agent.discount": 0.5, "agent.reward_scale": scale, "optimizer.learning_rate": 0.01}
    settings |= {} if agent == "a2c" else REPLAY
    trainer = trained(agent, Steady, 5_000 if agent == "a2c" else 2_400, settings, pay=150.0)
    trainer.report()
    trainer.iterate()
    assert trainer.report().scalars["train/value" if agent == "a2c" else "train/q_value"] == pytest.approx(
        300, rel=0.05
    )
    if agent != "a2c":
        assert trainer.policy(torch.zeros(1, 2))[0].tolist() == pytest.approx([300, 300], rel=0.05)


@pytest.mark.parametrize("scale", ["null", "0.05"])
def test_a_loaded_policy_gives_the_values_that_were_logged(tmp_path, scale):
    settings = [f"{key}={value}" for key, value in (TINY | REPLAY).items()]
    settings += ["agent.discount=0", f"agent.reward_scale={scale}", "optimizer.learning_rate=0.01", "eval.episodes=0"]
    env = [f"env.factory={__name__}.Steady", "env.kwargs.pay=30.0"]
    run_here("agent=dqn", "env=gym", *env, *settings, "total_steps=500", "device=cpu", f"run_dir={tmp_path / 'run'}")
    policy = rl.load_policy(tmp_path / "run", from_gymnasium(Steady, 1))
    assert policy(torch.zeros(1, 2))[0].tolist() == pytest.approx([30, 30], rel=0.05)


def test_a_chosen_support_is_in_the_envs_units_and_stays(caplog):
    trainer = trained("rainbow", Steady, 600, TINY | REPLAY | {"agent.value_min": 0, "agent.value_max": 50}, pay=150.0)
    trainer.report()
    assert trainer.policy.value.atoms[[0, -1]].tolist() == [0, 50] and trainer.policy.reward_scale.fixed == 1
    assert "beyond the chosen support, 0 to 50" in caplog.text


def test_papers_keep_their_support_and_the_atari_defaults_start_from_it():
    for recipe in ("paper", "atari100k"):
        agent = load_config([f"recipe={recipe}"]).agent
        assert (agent.value_min, agent.value_max, agent.reward_scale) == (-10, 10, 1)
    value = make_trainer(small("rainbow", env="atari")).policy.value
    assert value.is_fitted == (True, True) and value.atoms[[0, -1]].tolist() == [-10, 10]


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_reward_that_would_overflow_is_named_unless_it_is_clipped(agent):
    with pytest.raises(EnvError, match=r"Steady gave a reward of size 1e\+25"):
        trained(agent, Steady, 8, TINY, pay=1e25)
    trained(agent, Steady, 8, TINY | {"agent.clip_rewards": True}, pay=1e25).report()


@pytest.mark.parametrize(("pay", "size"), [(0.0, 0.001 / 0.101), (1.0, 1.0)])
def test_tiny_advantages_are_not_blown_up_in_a_rollout_with_no_reward(pay, size):
    agent = trained("ppo", Steady, 1, TINY, pay=pay).agent
    advantage = agent._normalized(torch.tensor([-0.001, 0.001]), torch.ones(2, dtype=torch.bool))
    assert advantage.tolist() == pytest.approx([-size, size], rel=1e-4)


@long
def test_default_ppo_solves_door_key():
    env = from_gymnasium("minigrid:MiniGrid-DoorKey-5x5-v0", 8, wrappers=["minigrid.wrappers.ImgObsWrapper"])
    trainer = rl.make_trainer(env, "ppo")
    for steps in (90_000, 100_000):
        while trainer.steps < steps:
            trainer.iterate()
        score = trainer.report().scalars["episode/return"]
    assert score > 0.9


def test_an_agent_that_cannot_fit_the_reward_scale_refuses_to():
    with pytest.raises(UserError, match="reward_scale=null needs a built-in agent"):
        make_trainer(small("mellow", "agent.reward_scale=null"))

"""A loaded or exported policy speaks in its env's own terms. The reference is the policy in the env of its training."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation, NormalizeObservation, RescaleObservation

import rl
from envs.bridge import from_gymnasium
from envs.cartpole import CartPoleEnv
from envs.observations import leaves, map_obs
from envs.wrappers import FrameStack, Transform
from examples.custom_env import Crossing
from rl.errors import UserError
from tests.choices import SPACES, Strict, only_action
from tests.helpers import run_here, small
from tests.runs.test_export import loaded

SETTINGS = {"total_steps": 64, "agent.warmup_steps": 16, "agent.rollout_steps": 4, "eval.episodes": 0}
CARTPOLE = partial(gymnasium.make, "CartPole-v1", max_episode_steps=6)


class Centred(gymnasium.ObservationWrapper):
    mean, update_running_mean = 0.0, True

    def observation(self, obs):
        if self.update_running_mean:
            self.mean = self.mean + 0.1 * (obs - self.mean)
        return obs - self.mean

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]


def trained(folder, env, agent="pqn", **settings):
    settings = SETTINGS | {"agent.batches": 2, "run_dir": folder / "run"} | settings
    return rl.train(env, agent, settings).directory


def scores_in_our_env(run, env, steps=15):
    policy, (obs, _), scores = rl.load_policy(run, env), env.reset(seed=0), []
    for _ in range(steps):
        scores.append(policy(obs)[0].numpy())
        obs, _, terminated, truncated, _ = env.step(policy.act(obs))
        policy.forget(terminated | truncated)
    return np.array(scores)


def scores_in_a_plain_loop(policy, env, steps=15):
    (obs, _), scores = env.reset(seed=0), []
    for _ in range(steps):
        scores.append(policy(obs))
        obs, _, terminated, truncated, _ = env.step(policy.act(obs))
        policy.forget(terminated or truncated)
        if terminated or truncated:
            obs, _ = env.reset()
    return np.array(scores)


def assert_alike(first, second):
    np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-4)


def prepared(num_envs):
    """With all that can stand between an env and its network."""
    env = from_gymnasium(CARTPOLE, num_envs, wrappers=[NormalizeObservation])
    return FrameStack(Transform(env, mean=[1, 0, 2, 0], std=3), 3)


@pytest.fixture(scope="module")
def prepared_run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("prepared"), prepared(2))


@pytest.mark.parametrize("given", ["none", "plain", "wrapped"])
def test_it_normalises_transforms_and_stacks_as_training_did(prepared_run, given):
    env = NormalizeObservation(CARTPOLE()) if given == "wrapped" else CARTPOLE()
    policy = rl.load_policy(prepared_run, None if given == "none" else env)
    assert_alike(scores_in_a_plain_loop(policy, env), scores_in_our_env(prepared_run, prepared(1)))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_env_gets_new_stacks_whenever_it_resets(prepared_run, mode):
    env = gymnasium.vector.SyncVectorEnv([CARTPOLE] * 2, autoreset_mode=mode)
    policy, (obs, _), scores, ended = rl.load_policy(prepared_run, env), env.reset(seed=0), [], [False]
    while len(scores) < 15:
        if mode == "SameStep" or not ended[0]:
            scores.append(policy(obs)[0])
        obs, _, terminated, truncated, _ = env.step(policy.act(obs))
        policy.forget(ended := terminated | truncated)
    assert_alike(scores, scores_in_our_env(prepared_run, prepared(1)))


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_export_takes_a_stack_of_the_envs_own_observations(prepared_run, tmp_path, suffix):
    rl.export_policy(rl.load_policy(prepared_run), path := tmp_path / f"policy{suffix}")
    exported, env, scores = loaded(path), gymnasium.wrappers.FrameStackObservation(CARTPOLE(), 3), []
    obs, _ = env.reset(seed=0)
    for _ in range(5):
        action, own = exported(torch.tensor(obs[None]))
        scores.append(own[0].numpy())
        obs, *_ = env.step(action.item())
    assert_alike(scores, scores_in_our_env(prepared_run, prepared(1), 5))


def test_input_that_may_or_may_not_be_prepared_is_refused(prepared_run):
    obs = CARTPOLE().reset(seed=0)[0]
    with pytest.raises(UserError, match="Pass NumPy arrays"):
        rl.load_policy(prepared_run).act(torch.zeros(1, 3, 4))
    for policy in (rl.load_policy(prepared_run, prepared(1)), rl.make_trainer(prepared(2), "ppo").policy):
        with pytest.raises(UserError, match="takes the tensors of its own env"):
            policy.act(obs)
    with pytest.raises(UserError, match="trained through NormalizeObservation"):
        rl.load_policy(prepared_run, FrameStack(Transform(CartPoleEnv(1), mean=[1, 0, 2, 0], std=3), 3))
    with pytest.raises(UserError, match="trained with the transforms"):
        rl.load_policy(prepared_run, FrameStack(from_gymnasium(CARTPOLE, wrappers=[NormalizeObservation]), 3))
    policy = rl.load_policy(prepared_run)
    policy.act(obs)
    with pytest.raises(UserError, match="not told when episodes end"):
        policy.act(obs)


def normalized_cartpole():
    return NormalizeObservation(CARTPOLE())


@pytest.mark.parametrize(
    ("make", "wrapper"),
    [
        (CARTPOLE, Centred),
        (partial(gymnasium.make, "MountainCar-v0"), partial(RescaleObservation, min_obs=0.0, max_obs=1.0)),
        (normalized_cartpole, None),
    ],
)
def test_a_wrapper_that_it_cannot_repeat_must_be_on_the_env(tmp_path, make, wrapper):
    wrappers = [wrapper] if wrapper else []
    run = trained(tmp_path, from_gymnasium(make, 2, wrappers=wrappers))
    for env in (None, make()) if wrapper else (None,):
        with pytest.raises(UserError, match=r"trained through (Centred|\w+Observation).*load_policy\(run_dir, env\)"):
            rl.load_policy(run, env)
    env = wrapper(make()) if wrapper else make()
    policy = rl.load_policy(run, env)
    assert_alike(scores_in_a_plain_loop(policy, env), scores_in_our_env(run, from_gymnasium(make, wrappers=wrappers)))
    if wrapper is Centred:
        with pytest.raises(UserError, match="what Centred learned"):
            rl.export_policy(policy, tmp_path / "policy.pt2")


def test_an_observation_that_lacks_a_wrappers_shape_is_told_which(tmp_path):
    run = trained(tmp_path, from_gymnasium(Crossing, 2, wrappers=[FlattenObservation]))
    policy, env = rl.load_policy(run), Crossing()
    assert env.action_space.contains(policy.act(FlattenObservation(env).reset(seed=0)[0]))
    with pytest.raises(ValueError, match="had the wrappers FlattenObservation"):
        policy.act(env.reset(seed=0)[0])
    with pytest.raises(UserError, match="does not fit observations"):
        rl.load_policy(run, env)


@pytest.mark.parametrize("make", [Crossing, partial(gymnasium.make, "Blackjack-v1")])
def test_it_takes_one_structured_observation_or_a_batch_and_remembers_each_episode(tmp_path, make):
    run = trained(tmp_path, from_gymnasium(make, 2), **{"network.recurrent": "lstm"})
    expected = scores_in_our_env(run, from_gymnasium(make))
    assert_alike(scores_in_a_plain_loop(rl.load_policy(run), make()), expected)
    envs, policy = gymnasium.vector.SyncVectorEnv([make] * 3), rl.load_policy(run)
    obs, _ = envs.reset(seed=0)
    assert_alike(policy(obs)[0], expected[0])
    assert envs.action_space.contains(policy.act(obs))


@pytest.mark.parametrize(("space", "agent"), [*((space, "ppo") for space in SPACES), ("nested", "pqn")])
def test_actions_and_masks_are_the_envs_own(tmp_path, space, agent):
    """`Strict` allows one action, and raises on any other."""
    env = Strict(space, masks=True)
    run = trained(tmp_path, from_gymnasium(Strict, 2, kwargs={"space": space, "masks": True}), agent)
    policy, (obs, info) = rl.load_policy(run), env.reset(seed=0)
    for epsilon in (0, 1):
        obs, *_, info = env.step(policy.act(obs, mask=info["action_mask"], epsilon=epsilon))
    if space in ("start", "nested"):
        mask = info["action_mask"]
        flat = mask if space == "start" else np.concatenate([mask["z"], *mask["a"][0], mask["a"][1]])
        rl.export_policy(policy, path := tmp_path / ("policy.onnx" if agent == "pqn" else "policy.pt2"))
        *action, _ = loaded(path)(torch.tensor(obs[None]), torch.tensor(flat[None]).bool())
        expected = map_obs(lambda leaf: [np.asarray(leaf).tolist()], only_action(SPACES[space], mask))
        assert [leaf.tolist() for leaf in leaves(tuple(action)).values()] == list(leaves(expected).values())


def test_on_taxi_it_needs_a_mask_and_respects_it(tmp_path):
    run_here(*small("dqn", "env.id=Taxi-v4", "total_steps=64", env="gym"), f"run_dir={tmp_path}")
    policy, envs = rl.load_policy(tmp_path), gymnasium.make_vec("Taxi-v4", 50)
    obs, info = envs.reset(seed=0)
    with pytest.raises(UserError, match=r"Pass mask=info\['action_mask'\]"):
        policy.act(int(obs[0]))
    assert info["action_mask"][range(50), policy.act(obs, mask=info["action_mask"], epsilon=0.5)].all()
    with pytest.raises(ValueError, match="must hold 1 for an allowed action"):
        policy.act(obs, mask=np.where(info["action_mask"], 0, -np.inf))


def test_a_device_envs_run_needs_no_env_and_a_tensor_must_be_a_batch(tmp_path):
    run = trained(tmp_path, CartPoleEnv(2))
    policy, obs = rl.load_policy(run), torch.randn(9, 4, generator=torch.Generator().manual_seed(0))
    assert torch.equal(policy.act(obs), rl.load_policy(run, CartPoleEnv(1)).act(obs))
    assert policy.act(obs.numpy()).tolist() == policy.act(obs).tolist()
    with pytest.raises(ValueError, match=r"must be a batch of \[4\]"):
        policy.act(obs[0])
    (run / "env.pt").unlink()
    with pytest.raises(UserError, match="did not store its spaces"):
        rl.load_policy(run)
    assert rl.load_policy(run, CARTPOLE()).act(obs[0].numpy()) == policy.act(obs)[0]

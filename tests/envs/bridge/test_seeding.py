"""A seed reaches `reset(seed=)`, the spaces and the global generators, and nothing else."""

import random
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import rl
from envs.bridge import from_gymnasium
from tests.envs.bridge.habits import FixedLevels, Pays, Random
from tests.helpers import make_trainer, run_here, same_weights, saved_weights, small, warmed_up

GLOBAL = ["random", "np.random", "torch"]
LATER = [*GLOBAL, "its space", "np_random"]


def arguments(source, *overrides):
    return small(
        "a2c", "env.factory=tests.envs.bridge.habits.Random", f"env.kwargs.source='{source}'", *overrides, env="gym"
    )


def seen(trainer):
    with closing(trainer.env):
        trainer.iterate()
    random.random(), np.random.rand(), torch.rand(())  # Which must not matter to the next.
    return trainer.agent.rollout.obs[..., 0].tolist()


@pytest.mark.parametrize("source", [*LATER, "the constructor"])
def test_the_command_repeats_with_a_seed_and_differs_with_another(source):
    first, again, other = (seen(make_trainer(arguments(source, f"seed={seed}"))) for seed in (0, 0, 1))
    assert first == again != other
    assert len(set(first[0])) == 4  # Nor are the envs copies of each other.


@pytest.mark.parametrize("source", LATER)
def test_so_does_a_trainer_of_envs_that_were_made_before_it(source):
    envs = (from_gymnasium(Random, 2, kwargs={"source": source}) for _ in range(3))
    first, again, other = (
        seen(rl.make_trainer(env, "a2c", {"seed": seed})) for env, seed in zip(envs, (0, 0, 1), strict=True)
    )
    assert first == again != other


@pytest.mark.parametrize("vectorization", ["sync", "vector"])
def test_an_envs_own_128_bit_seed_stands(vectorization):
    own_seed = 0x9E3779B97F4A7C15F39CC0605CEDC835

    def make(**batch):
        return SyncVectorEnv([lambda: FixedLevels(own_seed)]) if batch else FixedLevels(own_seed)

    for seed in (0, 1):
        env = from_gymnasium(make, vectorization=vectorization)
        shown = [env.reset(seed=seed)[0].item(), env.step(torch.tensor([0])).obs.item()]
        assert shown == np.random.default_rng(own_seed).random(2, np.float32).tolist()


class Forgets(Pays):
    """Draws from `np_random`, and does not pass the seed of `reset` on."""

    def __init__(self, own_seed=None):
        super().__init__()
        if own_seed is not None:
            self.np_random = np.random.default_rng(own_seed)
        self.reset()

    def observe(self):
        return self.np_random.random(1, np.float32)


@pytest.mark.parametrize("batched", [False, True])
def test_an_env_that_ignores_its_seed_gets_it_unless_it_has_its_own(batched):
    env = from_gymnasium(SyncVectorEnv([Forgets] * 2)) if batched else from_gymnasium(Forgets, 2)
    for seed in (5, 0):
        expected = [np.random.default_rng(seed + row).random(1, np.float32).tolist() for row in range(2)]
        assert env.reset(seed=seed)[0].tolist() == expected
    assert from_gymnasium(Forgets(7)).reset(seed=0)[0].item() == np.random.default_rng(7).random(2, np.float32)[1]


def test_workers_repeat_with_a_seed():
    settings = arguments("np.random+the constructor", "env.vectorization=async", "env.num_envs=1")
    assert seen(make_trainer(settings)) == seen(make_trainer(settings))


@pytest.mark.parametrize("source", GLOBAL)
def test_evaluating_an_env_that_draws_from_a_global_generator_does_not_change_the_run(tmp_path, source):
    for name, episodes in (("a", 0), ("b", 1)):
        evaluations = [f"eval.episodes={episodes}", "eval.every_steps=48", "total_steps=96"]
        run_here(*arguments(source, *evaluations), f"run_dir={tmp_path / name}")
    assert same_weights(saved_weights(tmp_path / "a"), saved_weights(tmp_path / "b"))


@pytest.mark.parametrize("source", GLOBAL)
def test_two_trainers_in_one_program_reach_what_each_reaches_alone(source):
    settings = [arguments(source, f"seed={seed}") for seed in (0, 1)]
    alone = [warmed_up(make_trainer(each), 3) for each in settings]
    together = [make_trainer(each) for each in settings]
    while together[0].steps < alone[0].steps:
        for trainer in together:
            trainer.iterate()
    assert all(same_weights(one.weights(), other.weights()) for one, other in zip(alone, together, strict=True))


def test_an_envpool_that_is_passed_in_gets_the_seed():
    envpool = pytest.importorskip("envpool", reason="needs the extra `bench`")
    env = from_gymnasium(envpool.make_gymnasium("CartPole-v1", num_envs=2))
    first, other, again = (env.reset(seed=seed)[0].tolist() for seed in (0, 1, 0))
    assert first == again != other

"""Any finite action space trains. Capture and resuming are checked with the other pairs of `EVERY_PAIR`."""

from contextlib import closing

import pytest
import torch
from gymnasium.spaces import MultiDiscrete
from gymnasium.vector import SyncVectorEnv
from torch.distributions import Categorical

import rl
from envs.bridge import from_gymnasium
from envs.check import check_env
from rl.config.yaml_file import read_yaml, to_yaml
from rl.errors import UserError
from tests.agents.plain import COMMON, REWARDS, assert_took_adams_first_step, copy_of, features, linear, shake
from tests.choices import SPACES, Copy, Dials, Strict
from tests.evaluation.playing import evaluate
from tests.helpers import ScriptedEnv, long, make_trainer, run_here, saved_weights, small, warmed_up

SIZES = [3, 3, 2, 4]


def strict(space, masks=False, **options):
    return from_gymnasium(Strict, 2, kwargs={"space": space, "masks": masks}, **options)


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("space", SPACES)
def test_the_env_gets_allowed_actions_of_its_own_space_in_training_and_evaluation(space, masks):
    for agent in ("ppo", "a2c" if space == "large" else "dqn"):
        trainer = warmed_up(make_trainer(small(agent), env=strict(space, masks)), 1)
        assert evaluate(trainer.policy, strict(space, masks), episodes=2, epsilon=0.5).returns == [3, 3]


def test_nested_actions_and_masks_pass_to_and_from_workers():
    with closing(strict("nested", masks=True, vectorization="async")) as env:
        warmed_up(make_trainer(small("ppo"), env=env), 1)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_nested_actions_and_masks_pass_to_and_from_a_vector_env(mode):
    env = SyncVectorEnv([lambda: Strict("nested", masks=True)] * 2, autoreset_mode=mode)
    warmed_up(make_trainer(small("ppo"), env=from_gymnasium(env)), 1)


@pytest.mark.parametrize("agent", ["dqn", "pqn", "mellow"])
def test_an_agent_that_scores_each_combination_refuses_too_many(agent):
    with pytest.raises(UserError, match=r"over 4,096 combinations.*agent=ppo or agent=a2c"):
        make_trainer(small(agent), env=from_gymnasium(Copy))


def test_a_device_env_may_take_choices_from_any_agent():
    check_env(Dials(2), steps=25)
    trainer = warmed_up(make_trainer(small("dqn"), env=Dials(4, sizes=(2, 3))), 5)
    trainer.report()
    assert trainer.policy(trainer.collector.obs).shape == (4, 6)
    assert len(evaluate(trainer.policy, Dials(2, sizes=(2, 3)), episodes=2, epsilon=0.5).returns) == 2


@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_an_update_equals_one_with_torchs_distribution_for_each_choice(agent):
    env = ScriptedEnv(REWARDS, ending="terminated")
    env.single_action_space = MultiDiscrete(SIZES)
    settings = COMMON | {"agent.warmup_steps": 0, "agent.rollout_steps": 3, "agent.normalize_advantages": False}
    settings |= {"agent.value_weight": 0, "agent.entropy_weight": 0.2}
    settings |= {"agent.epochs": 1, "agent.batches": 1, "agent.clip_range": 0.3} if agent == "ppo" else {}
    trainer = rl.make_trainer(env, agent, settings)
    shake(trainer.policy, seed=1)
    behaviour = copy_of(trainer.policy.body)
    trainer.collect()
    advantages = torch.tensor([[1.0, -2.0], [0.5, 1.5], [-1.0, -0.5]])
    trainer.agent.advantages = lambda *_: advantages
    shake(trainer.policy, seed=2)
    weights = copy_of(trainer.policy.body)
    trainer.learn()

    def heads(each, t):
        return [Categorical(logits=part) for part in linear(each, "actor.layers.0", features(each, t)).split(SIZES)]

    def log_prob(each, t, action):
        return sum(head.log_prob(choice) for head, choice in zip(heads(each, t), action, strict=True))

    loss = 0 * linear(weights, "critic.layers.0", features(weights, 0))[0]
    for t in range(3):
        for action, advantage in zip(trainer.agent.rollout.action[t], advantages[t], strict=True):
            now = log_prob(weights, t, action)
            ratio = (now - log_prob(behaviour, t, action).detach()).exp()
            gain = min(ratio * advantage, ratio.clamp(0.7, 1.3) * advantage) if agent == "ppo" else now * advantage
            loss = loss - gain - 0.2 * sum(head.entropy() for head in heads(weights, t))
    assert_took_adams_first_step(trainer, weights, loss / 6)


def test_each_choice_is_sampled_by_itself():
    probabilities = torch.tensor([0.2, 0.8, 0.5, 0.1, 0.4])
    actions = rl.sample_actions(probabilities.log().expand(20_000, -1), torch.Generator().manual_seed(0), (2, 3))
    shares = (actions[:, 0] * 3 + actions[:, 1]).bincount() / 20_000
    assert shares.tolist() == pytest.approx(probabilities[:2].outer(probabilities[2:]).flatten().tolist(), abs=0.01)


@pytest.mark.parametrize(("agent", "steps"), [("ppo", 16_000), pytest.param("a2c", 60_000, marks=long)])
def test_six_digits_are_learned(agent, steps):
    """Chance scores 0.2. There are 15,625 observations, and as many combinations."""
    trainer = rl.make_trainer(from_gymnasium(Copy, 8), agent, {"optimizer.learning_rate": 3e-3})
    while trainer.steps < steps:
        trainer.iterate()
    assert evaluate(trainer.policy, from_gymnasium(Copy, 8), episodes=80, epsilon=0).mean > 0.7


def test_a_stored_run_keeps_its_output_for_each_combination(tmp_path):
    env = ["env.factory=tests.choices.Strict", "env.kwargs.space=grid", "total_steps=64"]
    run_here(*small("ppo", *env, "network.head_per_choice=false", env="gym"), f"run_dir={tmp_path}")
    stored = read_yaml(tmp_path / "config.yaml") | {"format": 3}
    del stored["network"]["head_per_choice"]
    (tmp_path / "config.yaml").write_text(to_yaml(stored))
    run_here(f"resume={tmp_path}", "total_steps=96", "trust_code=true")
    assert len(saved_weights(tmp_path)["body.actor.layers.1.bias"]) == 2 * 3 * 3 * 2
    assert make_trainer(small("ppo", *env, env="gym")).policy.num_actions == 2 + 3 + 3 + 2


@pytest.mark.parametrize("agent", ["ppo", "pqn", "ppo+lstm", "pqn+lstm"])
@pytest.mark.parametrize(("num_envs", "batches"), [(4, 3), (4, 7), (1, 3)])
def test_batches_that_do_not_divide_a_rollout_hold_each_step_once(agent, num_envs, batches):
    sizes = [f"env.num_envs={num_envs}", f"agent.batches={batches}", "agent.rollout_steps=25"]
    trainer = warmed_up(make_trainer(small(agent, *sizes)), 1)
    assert trainer.count_updates() == 2 * batches and trainer.report().scalars["train/loss"]
    rollout = trainer.agent.rollout
    split = rollout.shuffled(batches)
    assert sorted(torch.cat([rows for rows, _ in split]).tolist()) == list(range(25 * num_envs))
    if "lstm" not in agent:
        assert {len(rows) for rows, _ in split} == {25 * num_envs // batches, 25 * num_envs // batches + 1}
        return
    for rows, recall in split:
        rows = rows.view_as(recall.reset)
        assert (rows.diff(dim=0) == num_envs).all() and (len(rows) == 25) == (batches <= num_envs)
        assert torch.equal(recall.state, rollout.state.flatten(0, 1)[rows[0]])
        assert torch.equal(recall.reset, rollout.reset.flatten()[rows])

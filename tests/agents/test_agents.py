import pytest
import torch
from torch import nn

from rl.agents.updater import copy_if
from rl.device.metrics import drain
from rl.storage.replay import Batch
from rl.training.collector import Collector
from tests.helpers import AGENTS, LONG, ScriptedEnv, make_trainer, same_weights, small, warmed_up


def give_constant_outputs(body, outputs):
    layer = body.action_stream.layers[-1]
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor(outputs))


def batch_of(*, reward, discount, weight):
    obs, action = torch.zeros(len(reward), 4), torch.zeros(len(reward), dtype=torch.int64)
    return Batch(obs, action, torch.tensor(reward), torch.tensor(discount), obs, torch.tensor(weight), action)


@pytest.mark.parametrize(("double", "target"), [(True, 1 + 0.5 * 4), (False, 1 + 0.5 * 8)])
def test_with_double_q_the_online_network_chooses_and_the_target_network_values(double, target):
    agent = make_trainer(small("dqn", f"agent.double={double}")).agent
    give_constant_outputs(agent.policy.body, [0.0, 9.0])
    give_constant_outputs(agent.target, [8.0, 4.0])
    error = agent.loss(batch_of(reward=[1.0, 1.0], discount=[0.5, 0.0], weight=[1.0, 1.0])).error
    assert error.tolist() == [target, 1.0]


def test_importance_weights_scale_each_loss_but_not_the_new_priorities():
    agent = make_trainer(small("dqn")).agent
    give_constant_outputs(agent.policy.body, [0.0, 0.0])
    loss, error, *_ = agent.loss(batch_of(reward=[2.5, 8.5], discount=[0.0, 0.0], weight=[1.0, 0.5]))
    # Huber losses of 2 and 8. A wrong broadcast would give 3.75.
    assert (loss.item(), error.tolist()) == (3.0, [2.5, 8.5])


def test_48_envs_make_an_update_every_4_steps_and_a_target_copy_every_1000(monkeypatch):
    overrides = ["env.num_envs=48", "agent.batch_size=32", "agent.samples_per_insert=8", "replay.capacity=4800"]
    trainer = warmed_up(make_trainer(small("dqn", *overrides, "agent.target_period_updates=250")))
    agent, zero, copies = trainer.agent, torch.zeros(()), []
    # Only the counting is under test, so the arithmetic is left out.
    batch = agent.replay.sample(32, importance_exponent=1.0)
    monkeypatch.setattr(agent.replay, "sample", lambda *_, **__: batch)
    monkeypatch.setattr(agent, "loss", lambda _: (zero, zero, zero, {}))
    monkeypatch.setattr(agent.updater, "update", lambda *_, **__: agent.updater.count.add_(1) * zero)
    monkeypatch.setattr("rl.agents.q.copy_if", lambda due, *_, **__: copies.append(bool(due)))
    thousands = 48 if LONG else 12
    end = trainer.steps + 1000 * thousands
    while trainer.steps < end:
        trainer.iterate()
    assert (agent.updater.count, sum(copies)) == (250 * thousands, thousands)
    assert trainer.collector.steps == end


@pytest.mark.parametrize(
    ("envs", "batch", "samples", "shape"), [(1, 32, 8, (4, 1)), (7, 64, 4, (16, 7)), (1, 64, 0.1, (640, 1))]
)
def test_an_iteration_is_the_shortest_that_keeps_the_samples_per_insert(envs, batch, samples, shape):
    overrides = [f"env.num_envs={envs}", f"agent.batch_size={batch}", f"agent.samples_per_insert={samples}"]
    agent = make_trainer(small("dqn", *overrides)).agent
    assert (agent.vector_steps, agent.updates_per_iteration) == shape


def test_the_target_changes_only_at_its_period_and_then_equals_the_online_network():
    trainer = warmed_up(make_trainer(small("rainbow")))
    agent = trainer.agent
    expected = {name: tensor.clone() for name, tensor in agent.target.state_dict().items()}
    for update in range(1, 8):
        trainer.iterate()
        if update % 3 == 0:
            expected = {name: tensor.clone() for name, tensor in agent.policy.body.state_dict().items()}
        assert same_weights(agent.target.state_dict(), expected)
        assert same_weights(agent.policy.body.state_dict(), expected) == (update % 3 == 0)


def test_a_target_copy_includes_batch_norm_statistics(device):
    online, target = nn.BatchNorm1d(3).to(device), nn.BatchNorm1d(3).to(device)
    online(torch.randn(8, 3, device=device))
    copy_if(torch.tensor(False, device=device), online, to=target)
    assert same_weights(target.state_dict(), nn.BatchNorm1d(3).to(device).state_dict())
    copy_if(torch.tensor(True, device=device), online, to=target)
    assert same_weights(target.state_dict(), online.state_dict())


def test_every_pass_of_either_network_draws_its_own_noise_and_the_noise_is_learned():
    trainer = warmed_up(make_trainer(small("rainbow")))
    heads = [body.action_stream for body in (trainer.agent.policy.body, trainer.agent.target)]
    layers = [head.layers[-1] for head in heads]
    sigma, passes = layers[0].weight_sigma.clone(), []

    def record(head, inputs, output):
        signs = (output - head.forward(inputs[0])).sign()
        passes.append((bool((signs[0] @ signs[1:].T).abs().min() > 90), signs[0].tolist()))

    for head in heads:
        head.register_forward_hook(record)
    warmed_up(trainer, 2)
    # Two steps of acting; then the target's values, the online choice and the online prediction.
    assert [shared_by_the_batch for shared_by_the_batch, _ in passes] == 2 * ([False] * 2 + [True] * 3)
    signs = torch.tensor([signs for _, signs in passes])
    # Two passes with the same draw would have equal or opposite signs on all 102 outputs.
    assert (signs @ signs.T).fill_diagonal_(0).abs().max() < 60
    assert not torch.equal(layers[0].weight_sigma, sigma)


def test_the_papers_rainbow_explores_with_epsilon_only_when_its_noise_is_off():
    arguments = ["agent=rainbow", "env=cartpole", "recipe=paper", "replay.capacity=20000"]
    assert make_trainer(arguments).agent.epsilon() == 0
    assert make_trainer([*arguments, "agent.noisy=false"]).agent.epsilon() == 1


@pytest.mark.parametrize(
    ("rewards", "gap", "ending", "expected"),
    [
        # The final observation is 2, worth 8: 1 + 0.5 * (1 + 0.5 * 8), and 1 + 0.5 * 8. The third step starts anew.
        ([1, 1], 2, "truncated", [3.5, 5.0, 1 + 0.5 * 4]),
        ([1, 1], 1, "truncated", [3.5, 5.0, 3.0]),
        ([1, 1], 2, "terminated", [1.5, 1.0, 3.0]),
        ([1], 1, "truncated", [3.0, 3.0, 3.0]),
        ([1, 1, 100], 3, "truncated", [28.0, 54.0, 100 + 0.5 * 12]),
    ],
)
def test_a2c_returns_bootstrap_from_the_final_observation_and_nothing_leaks_back(rewards, gap, ending, expected):
    overrides = ["agent.discount=0.5", "agent.gae_lambda=1", "agent.rollout_steps=3", "agent.clip_rewards=false"]
    arguments = small("a2c", *overrides, f"env.max_episode_steps={gap}")
    trainer = make_trainer(arguments, env=ScriptedEnv([rewards], ending=ending))
    agent = trainer.agent
    # The critic says that an observation is worth 4 times its number.
    agent.policy.body.forward = lambda x: (torch.zeros(len(x[0]), 2), 4 * x[0][:, 0])
    trainer.collect()
    value = 4 * agent.rollout.obs[:, :, 0]
    assert (agent.advantages(agent.rollout, None, value) + value).flatten().tolist() == expected


def test_the_learner_sees_clipped_scaled_rewards_and_lost_lives_while_the_log_sees_one_whole_game():
    env = ScriptedEnv([[4, 7, 7]], ending="terminated", lives_lost_at=[2])
    collector = Collector(env, seed=0, clip_rewards=True, reward_scale=2, terminal_on_life_loss=True)
    steps = [collector.step(torch.zeros(1, dtype=torch.int64)) for _ in range(3)]
    assert [(s.reward.item(), s.terminal.item(), s.reset.item()) for s in steps] == [(2, 0, 0), (2, 1, 0), (2, 1, 1)]
    assert drain(collector.statistics.overall) == [({"episode/return": 18, "episode/length": 3}, 1)]


def test_an_env_that_returns_a_field_on_another_device_is_refused_by_name(monkeypatch):
    env = ScriptedEnv([[1, 1]])
    collector, step = Collector(env, seed=0), env.step
    monkeypatch.setattr(env, "step", lambda actions: step(actions)._replace(reward=torch.zeros(1, device="meta")))
    with pytest.raises(ValueError, match="reward is on meta, but the storage is on cpu"):
        collector.step(torch.zeros(1, dtype=torch.int64))


def test_episodes_that_end_together_all_count_and_later_ones_are_as_long_as_the_first():
    env = ScriptedEnv([[1, 0, 0], [1, 1, 0], [1, 2, 3]])
    collector = Collector(env, seed=0)
    for _ in range(3):
        for _ in range(3):
            assert drain(collector.statistics.overall) == [({}, 0)]
            collector.step(torch.zeros(3, dtype=torch.int64))
        assert drain(collector.statistics.overall) == [({"episode/return": 3, "episode/length": 3}, 3)]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_input_scaler_is_measured_during_warm_up_and_then_frozen(agent):
    trainer = warmed_up(make_trainer(small(agent)))
    measured = {name: tensor.clone() for name, tensor in trainer.agent.policy.scaler.state_dict().items()}
    assert trainer.agent.updater.count == 0
    assert measured["leaves.0.mean"].any()
    assert same_weights(warmed_up(trainer, 3).agent.policy.scaler.state_dict(), measured)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_seed_decides_the_run(agent):
    first, again, other = (warmed_up(make_trainer(small(agent, f"seed={s}")), 5).weights() for s in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)


@pytest.mark.parametrize("agent", ["rainbow", "a2c"])
def test_bfloat16_changes_the_loss_only_by_rounding_and_keeps_float32_weights(device, agent):
    exact, rounded = (
        warmed_up(make_trainer(small(agent, f"learner.bf16={on}"), device=device), 1) for on in (False, True)
    )
    losses = [trainer.report().scalars["train/loss"] for trainer in (exact, rounded)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)
    assert {tensor.dtype for tensor in rounded.weights().values()} == {torch.float32}


@pytest.mark.parametrize("agent", ["rainbow", "a2c"])
def test_compiled_networks_trace_without_a_break_and_learn_the_same(monkeypatch, agent):
    graphs, real_compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    # Code generation is torch's business, and takes a minute.
    monkeypatch.setattr(torch, "compile", lambda *a, **k: real_compile(*a, **k, backend=backend, fullgraph=True))
    torch.compiler.reset()
    plain, compiled = (warmed_up(make_trainer(small(agent, f"learner.compile={on}")), 4) for on in (False, True))
    assert graphs
    assert same_weights(plain.weights(), compiled.weights())


def test_a_second_thread_changes_the_default_rainbow_only_by_rounding():
    # At full size, since torch gives small tensors to one thread.
    arguments = ["agent=rainbow", "device=cpu", "replay.capacity=1024", "replay.min_size=160"]
    weights = []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            weights.append(warmed_up(make_trainer([*arguments, f"threads={threads}"]), 3).weights())
    finally:
        torch.set_num_threads(1)
    # An update moves a weight by up to the learning rate, 5e-4.
    torch.testing.assert_close(*weights, atol=5e-6, rtol=1e-5)

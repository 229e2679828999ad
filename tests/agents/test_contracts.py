"""What the trainer promises an agent: its state is saved, its parameters are trained, and its hooks are called."""

import ast
import copy
import inspect

import numpy as np
import pytest
import torch
from torch import nn

import rl
from envs.cartpole import CartPoleEnv
from rl.errors import UserError
from rl.runs.checkpoint import restore_checkpoint, save_checkpoint
from tests.agents import researcher
from tests.agents.own_agents import OwnOptimizer
from tests.helpers import warmed_up

TINY = {"network.hidden_units": 8, "network.vector_units": [8]}
Q = TINY | {"replay.capacity": 256, "replay.min_size": 32, "agent.batch_size": 8, "agent.samples_per_insert": 2.0}
ON_POLICY = TINY | {"agent.rollout_steps": 4, "agent.warmup_steps": 16}
BUILT_IN = {rl.QAgent: Q, rl.PPOAgent: ON_POLICY, rl.A2CAgent: ON_POLICY, rl.PQNAgent: ON_POLICY}


def make(agent, settings=None):
    return rl.make_trainer(CartPoleEnv(4), agent, settings, tuned_for="cartpole")


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def straight_and_resumed(folder, agent, settings=None, *, before=3, after=4):
    """Return the agents of two trainers, the second of which resumed a checkpoint of the first."""
    straight = warmed_up(make(agent, settings), before)
    save_checkpoint(folder, straight)
    warmed_up(straight, after)
    restore_checkpoint(folder, resumed := make(agent, settings))
    return straight.agent, warmed_up(resumed, after).agent


def as_released(path, *, without=()):
    """Turn a checkpoint into one of format 3."""
    saved = torch.load(path / "state.pt")
    del saved["trainer"]["host_work_done"]
    saved["trainer"]["agent"] = {name: each for name, each in saved["trainer"]["agent"].items() if name not in without}
    torch.save(saved | {"format": 3}, path / "state.pt")


class Counter:
    def __init__(self):
        self.count = torch.zeros(())

    def state_dict(self):
        return {"count": self.count.clone()}

    def load_state_dict(self, state):
        self.count.copy_(state["count"])


class WithHelpers(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.counter, self.nested, self.kind = Counter(), {"counters": [Counter()]}, nn.ReLU

    def learn(self):
        self.counter.count += 1
        self.nested["counters"][0].count += 2
        return super().learn()


@pytest.mark.parametrize("removes_its_key", [False, True])
def test_helpers_and_an_agents_own_state_dict_are_saved(tmp_path, removes_its_key):
    class Overriding(WithHelpers):
        updates = 0

        def learn(self):
            self.updates += 1
            return super().learn()

        def state_dict(self):
            return super().state_dict() | {"updates": self.updates}

        def load_state_dict(self, state):
            self.updates = state.pop("updates") if removes_its_key else state["updates"]
            super().load_state_dict(state)

    _, resumed = straight_and_resumed(tmp_path, Overriding)
    assert (resumed.updates, resumed.counter.count, resumed.nested["counters"][0].count) == (7, 7, 14)


def test_a_released_checkpoint_opens_without_the_helpers_and_the_override_that_it_never_held(tmp_path, caplog):
    class OwnFormat(WithHelpers):
        def state_dict(self):
            return {"weights": self.policy.state_dict()}

        def load_state_dict(self, state):
            self.policy.load_state_dict(state["weights"])

    old = warmed_up(make(WithHelpers), 3)
    as_released(save_checkpoint(tmp_path, old), without=["counter", "nested.counters.0"])
    expected = warmed_up(old, 2).weights()
    restore_checkpoint(tmp_path, new := make(OwnFormat))
    assert_same(warmed_up(new, 2).weights(), expected)
    assert "too old to hold the agent's counter, nested.counters.0" in caplog.text


def with_head(parent):
    class WithHead(parent):
        def __init__(self, context, **settings):
            super().__init__(context, **settings)
            self.head = nn.Linear(8, 1)
            self.scale = nn.Parameter(torch.ones(()))

        def loss(self, *arguments, **keywords):
            usual = super().loss(*arguments, **keywords)
            loss, *rest = usual
            loss = loss + (self.scale * self.head(usual.features.flat) - 1).square().mean()
            return rl.QLoss(loss, *rest) if parent is rl.QAgent else (loss, *rest)

    return WithHead


@pytest.mark.parametrize("parent", BUILT_IN)
def test_a_head_added_after_the_constructor_trains_with_no_second_pass_and_resumes_exactly(tmp_path, parent):
    settings, passes = BUILT_IN[parent], []
    for agent in (parent, with_head(parent)):
        trainer = warmed_up(make(agent, settings))
        trainer.policy.body.encoder.register_forward_hook(lambda *_, agent=agent: passes.append(agent))
        warmed_up(trainer, 1)
    assert passes.count(parent) == len(passes) / 2 > 0
    fresh = make(agent, settings).agent
    straight, resumed = straight_and_resumed(tmp_path, agent, settings)
    assert straight.scale != 1 and not torch.equal(straight.head.weight, fresh.head.weight)
    assert_same(resumed.state_dict(), straight.state_dict())


def test_a_released_checkpoint_of_an_untrained_head_opens_and_the_head_then_trains(tmp_path):
    agent = with_head(rl.QAgent)
    old = warmed_up(make(agent, Q), 2)
    for parameter in (old.agent.scale, *old.agent.head.parameters()):
        del old.agent.updater.optimizer.state[parameter]
    as_released(save_checkpoint(tmp_path, old))
    restore_checkpoint(tmp_path, new := make(agent, Q))
    assert_same(new.agent.state_dict(), old.agent.state_dict())
    assert not torch.equal(warmed_up(new, 1).agent.head.weight, old.agent.head.weight)


def test_build_networks_comes_before_the_updater_and_the_target():
    class Narrow(rl.QAgent):
        def build_networks(self):
            self.policy = rl.QNetwork(self.context.network, self.context.spaces)
            self.policy.body.encoder.hidden.append(nn.Linear(8, 8))

    agent = (trainer := make(Narrow, Q | {"agent.target_period_updates": 1})).agent
    before = agent.policy.body.encoder.hidden[-1].weight.clone()
    warmed_up(trainer, 1)
    assert not torch.equal(agent.target.encoder.hidden[-1].weight, before)
    assert_same(agent.target.state_dict(), agent.policy.body.state_dict())


class Forgetful(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.head = nn.Linear(2, 2)
        self.policy.layer.register_forward_hook(lambda _, __, logits: self.head(logits))


class Hiding(rl.A2CAgent):
    def __init__(self, context, **settings):
        super().__init__(context, **settings)
        self.helper = Counter()
        self.helper.head = nn.Linear(8, 3, bias=False)

    def loss(self, rollout):
        usual = super().loss(rollout)
        return usual.loss + self.helper.head(usual.features.flat).mean(), {}


@pytest.mark.parametrize(("agent", "name"), [(Forgetful, "head.weight"), (Hiding, r"parameter of shape \[3, 8\]")])
def test_a_parameter_with_gradients_and_no_optimizer_is_an_error(agent, name):
    settings = ON_POLICY if agent is Hiding else {}
    message = f"{name}.* gets gradients but is in no optimizer.*make_updater"
    with pytest.raises(UserError, match=message):
        warmed_up(make(agent, settings), 1)
    with pytest.raises((UserError, rl.AgentError), match=message):
        rl.check_agent(agent, settings=settings)


def with_state(state):
    counter = Counter()
    counter.state_dict = lambda: state
    return counter


@pytest.mark.parametrize(
    ("name", "make_value", "message"),
    [
        ("policy", lambda context: rl.ActorCritic(context.network, context.spaces), r"Set it in build_networks\(\)"),
        ("helper", lambda _: with_state({"mean": np.zeros(2)}), "holds .*numpy.*a checkpoint cannot load"),
        ("helper", lambda _: type("Half", (), {"state_dict": dict})(), "needs its load_state_dict"),
        ("host_steps", lambda _: [9, 3], "in rising order"),
        ("host_steps", lambda _: 100, "must be a range or a list"),
    ],
)
def test_what_would_fail_later_or_in_silence_is_refused_at_the_start(name, make_value, message):
    class Broken(rl.A2CAgent):
        def __init__(self, context, **settings):
            super().__init__(context, **settings)
            setattr(self, name, make_value(context))

    with pytest.raises(UserError, match=message):
        make(Broken, ON_POLICY)


@pytest.mark.parametrize("name", ["adam", "radam", "centered_rmsprop"])
def test_a_module_has_its_own_learning_rate_under_the_schedule_and_a_reset_optimizer_equals_a_new_one(name):
    factor = {"start": 0.5, "end": 0.5}
    settings = {"optimizer.name": name, "optimizer.max_grad_norm": None, "optimizer.rate_factor": factor}
    context = make(rl.A2CAgent, ON_POLICY | settings | {"optimizer.learning_rate": 0.01}).agent.context

    def steps_of(updater, layers):
        before = [layer.weight.clone() for layer in layers]
        updater.update(sum(layer.weight.sum() for layer in layers))
        return [(layer.weight - old).item() for layer, old in zip(layers, before, strict=True)]

    layers = nn.ModuleList(nn.Linear(1, 1) for _ in range(2))
    updater = context.make_updater(layers)
    updater.add(layers[0], learning_rate=0.1)
    first = steps_of(updater, layers)
    assert first[0] == pytest.approx(10 * first[1], rel=1e-3)
    assert name != "adam" or first[1] == pytest.approx(-0.5 * 0.01, rel=1e-3)

    updater.update(-9 * sum(layer.weight.sum() for layer in layers))
    twin = context.make_updater(twins := copy.deepcopy(layers))
    twin.add(twins[0], learning_rate=0.1)
    twin.load_state_dict(copy.deepcopy(updater.state_dict()))
    places = [moment.data_ptr() for moment in updater.optimizer.state[layers[0].weight].values()]
    updater.reset(layers[0])
    after, unreset = steps_of(updater, layers), steps_of(twin, twins)
    assert after[0] == pytest.approx(first[0], rel=1e-3) != unreset[0] and after[1] == unreset[1]
    assert places == [moment.data_ptr() for moment in updater.optimizer.state[layers[0].weight].values()]
    with pytest.raises(UserError, match="cannot follow an update"):
        updater.add(nn.Linear(1, 1))


@pytest.mark.parametrize("stop", [1, 2, 3])
def test_host_work_runs_once_for_each_named_step_whenever_the_run_is_resumed(tmp_path, stop):
    class Timed(OwnOptimizer):
        host_steps = (0, 9, 10, 16, 17, 999)

        def run_on_host(self, step):
            calls.append((step, int(self.context.steps)))

    calls, first = [], make(Timed)
    save_checkpoint(tmp_path, warmed_up(first, stop))
    restore_checkpoint(tmp_path, second := make(Timed))
    warmed_up(second, 5 - stop)
    # An iteration is 8 steps.
    assert calls == [(0, 0), (9, 16), (10, 16), (16, 16), (17, 24)]


def test_the_researchers_agents_use_only_public_names():
    nodes = ast.walk(ast.parse(inspect.getsource(researcher)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in names if name.startswith("_")} == {"__init__", "_replace"}  # A named tuple's.


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        (researcher.Resetting, Q),
        (researcher.Resetting, Q | {"learner.overlap": True}),
        (researcher.Curious, ON_POLICY),
    ],
)
def test_the_researchers_agents_pass_the_check_and_resume_exactly_across_a_reset(tmp_path, agent, settings):
    straight, resumed = straight_and_resumed(tmp_path, agent, settings, before=4, after=12)
    states = [each.state_dict() for each in (straight, resumed)]
    for state in states:
        state.get("novelty", {}).get("optimizer", {}).pop("param_groups", None)
    assert_same(*states)
    if agent is researcher.Resetting:  # Saved at step 56, between the resets at 40 and 80. It ends at step 104.
        adam_steps = {int(state["step"]) for state in resumed.updater.optimizer.state.values()}
        assert (resumed.last_reset, resumed.updater.count, adam_steps) == (80, 16, {6})
    rl.check_agent(agent, settings=settings, tuned_for="cartpole")


@pytest.mark.gpu
@pytest.mark.smoke
def test_a_captured_graph_stays_valid_across_resets():
    settings = Q | {"learner.deterministic": True}
    graphed, eager = (
        warmed_up(rl.make_trainer(CartPoleEnv(4, "cuda:0"), researcher.Resetting, settings | graph), 16)
        for graph in ({}, {"learner.cuda_graph": False})
    )
    assert graphed.captured and graphed.agent.last_reset == 80
    assert_same(graphed.weights(), eager.weights())

"""`rl.check_agent` passes sound agents, and names the line of each planted fault."""

import inspect
import random
import re

import numpy as np
import pytest
import torch

import rl
from tests.agents.own_agents import OwnOptimizer
from tests.helpers import ROOT

SHORT = {"replay.min_size": 32, "network.hidden_units": 8}


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("rainbow", SHORT),
        ("a2c", {"agent.warmup_steps": 16, "agent.vtrace": True, "agent.groups": 2}),
        ("pqn", {"agent.warmup_steps": 16, "agent.epochs": 1, "optimizer.name": "radam"}),
        (ROOT / "examples/own_agent.yaml", SHORT),
        (ROOT / "examples/extra_loss.yaml", SHORT),
        (OwnOptimizer, {}),
    ],
)
def test_a_sound_agent_passes(agent, settings):
    assert rl.check_agent(agent, settings=settings, iterations=2) is None


def reads(self):
    self.count += self.count.item()


def branches(self):
    self.count += 1 if self.count > 0 else 2


def masks(self):
    self.count += self.rollout.reward[self.rollout.terminal].sum()


def downloads(self):
    self.rollout.reward.cpu().numpy()


def uploads(self):
    self.count += torch.tensor(1.0, device=self.context.device)


def forgets_the_device(self):
    self.count += torch.ones(())


def rebinds(self):
    self.count = self.count + 1


def counts(self):
    self.calls += 1


def appends(self):
    self.history.append(1)


def draws(self):
    self.count += random.random()


def draws_from_numpy(self):
    self.count += np.random.rand()


def hides_a_counter(self):
    self.count += next(self.numbers)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (reads, "reads a value on the host"),
        (branches, "reads a value on the host"),
        (masks, "size depends on values"),
        (downloads, "copies a tensor to the host"),
        (uploads, "from Python data"),
        (forgets_the_device, "with no device"),
        (rebinds, "binds self.count to a new tensor"),
        (counts, "changes self.calls on the host"),
        (appends, "changes self.history on the host"),
        (draws, "draws from random"),
        (draws_from_numpy, "draws from numpy.random"),
        (hides_a_counter, "other operators, shapes or host values"),
    ],
)
def test_a_fault_in_an_iteration_is_named_with_its_line(fault, message):
    class Faulty(OwnOptimizer):
        def __init__(self, context):
            super().__init__(context)
            self.count = torch.zeros((), device=context.device)
            self.calls, self.history, self.numbers = 0, [], iter(range(999))

        def learn(self):
            fault(self)
            return super().learn()

    with pytest.raises(rl.AgentError) as caught:
        rl.check_agent(Faulty)
    places = set(re.findall(r"- (.*?:\d+): ", str(caught.value)))
    assert message in str(caught.value) and places == {f"{__file__}:{fault.__code__.co_firstlineno + 1}"}


class NoDevice(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.count = torch.zeros(())


class PlainAdam(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.optimizer = torch.optim.Adam(self.policy.parameters())


@pytest.mark.parametrize(
    ("agent", "message"), [(NoDevice, "with no device"), (PlainAdam, "counts its steps on the host")]
)
def test_a_fault_in_the_constructor_is_named_with_its_line(agent, message):
    with pytest.raises(rl.AgentError, match=f"test_check_agent.py:{inspect.getsourcelines(agent)[1] + 3}: .*{message}"):
        rl.check_agent(agent)


def test_state_that_a_checkpoint_would_miss_is_named():
    class Hiding(OwnOptimizer):
        def __init__(self, context):
            super().__init__(context)
            self.policy.drift = torch.zeros((), device=context.device)  # Neither a buffer nor the agent's.

        def learn(self):
            self.policy.drift += 1
            self.offsets["drawn"] += self.policy.drift
            return super().learn()

    with pytest.raises(rl.AgentError, match=r"own_agents.py:\d+: self.offsets.drawn goes on otherwise after a resume"):
        rl.check_agent(Hiding)

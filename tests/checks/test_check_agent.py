"""`rl.check_agent` passes sound agents, and names the line or the attribute of each planted fault."""

import random
import re

import numpy as np
import pytest
import torch

import rl
from tests.agents.own_agents import OwnOptimizer
from tests.helpers import ROOT
from tests.masked import MaskedCartPole

SHORT = {"replay.min_size": 32, "network.hidden_units": 8}


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("rainbow", SHORT),
        ("a2c", {"agent.warmup_steps": 16, "agent.vtrace": True, "agent.groups": 2, "learner.bf16": True}),
        ("pqn", {"agent.warmup_steps": 16, "agent.epochs": 1, "optimizer.name": "radam"}),
        (ROOT / "examples/own_agent.yaml", SHORT),
        (ROOT / "examples/extra_loss.yaml", SHORT),
        (OwnOptimizer, {}),
    ],
)
def test_a_sound_agent_passes_every_stage(agent, settings, caplog):
    rl.check_agent(agent, settings=settings, iterations=2)
    assert not caplog.records


def test_an_agent_is_checked_on_a_given_env_with_its_masks(caplog):
    rl.check_agent("ppo", MaskedCartPole(4), {"agent.rollout_steps": 4, "agent.warmup_steps": 16, "agent.epochs": 1})
    assert not caplog.records


def with_fault(fault):
    class Faulty(OwnOptimizer):
        def __init__(self, context):
            super().__init__(context)
            self.count = torch.zeros((), device=context.device)
            self.calls, self.history, self.numbers = 0, [], iter(range(999))

        def learn(self):
            fault(self)
            return super().learn()

    return Faulty


def faults_of(agent):
    with pytest.raises(rl.AgentError) as caught:
        rl.check_agent(agent)
    return str(caught.value)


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
        (rebinds, "self.count is bound to a new tensor"),
        (draws, "draws from random"),
        (draws_from_numpy, "draws from numpy.random"),
        (hides_a_counter, "other operators, shapes, tensors or host values"),
    ],
)
def test_a_fault_that_reaches_an_operator_is_named_with_its_line(fault, message):
    found = faults_of(with_fault(fault))
    assert message in found
    assert set(re.findall(r"- (.*?:\d+): ", found)) == {f"{__file__}:{fault.__code__.co_firstlineno + 1}"}


@pytest.mark.parametrize(("fault", "name"), [(counts, "self.calls"), (appends, "self.history")])
def test_a_change_on_the_host_is_named_with_its_attribute(fault, name):
    assert faults_of(with_fault(fault)).splitlines()[1:] == [
        f"- {name} changes on the host, which a graph skips. Keep it in a tensor."
    ]


class NoDevice(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.count = torch.zeros(())


class PlainAdam(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.optimizer = torch.optim.Adam(self.policy.parameters())


class Hiding(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.policy.drift = torch.zeros((), device=context.device)  # Neither a buffer nor the agent's.

    def learn(self):
        self.policy.drift += 1
        self.offsets["drawn"] += self.policy.drift
        return super().learn()


class HidingInAClosure(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        drift = torch.zeros((), device=context.device)
        self.advance = lambda: drift.add_(1)

    def learn(self):
        self.offsets["drawn"] += self.advance()
        return super().learn()


class Counter:
    def __init__(self, device):
        self.count, self.scratch = torch.zeros((), device=device), torch.zeros((), device=device)


class SavedCounter(Counter):
    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count.copy_(state["count"])


class UnsavedHelper(OwnOptimizer):
    """Its count affects nothing else, so only the helper shows the loss."""

    def __init__(self, context):
        super().__init__(context)
        self.helper = Counter(context.device)

    def learn(self):
        self.helper.count += self.helper.scratch.copy_(self.offsets["drawn"][0])
        return super().learn()


class SavedHelper(UnsavedHelper):
    def __init__(self, context):
        super().__init__(context)
        self.helper = SavedCounter(context.device)


class HelperOnTheHost(UnsavedHelper):
    def __init__(self, context):
        super().__init__(context)
        self.helper = SavedCounter(None)


class UntrainedHead(OwnOptimizer):
    def __init__(self, context):
        super().__init__(context)
        self.head = torch.nn.Linear(1, 1)

    def learn(self):
        self.head(self.rollout.reward[..., None]).mean().backward()
        return super().learn()


class HostWork(OwnOptimizer):
    host_steps = (64, 80, 96, 112)

    def run_on_host(self, step):
        self.offsets["drawn"].fill_(self.offsets["drawn"].sum().item())


class RebindingHostWork(HostWork):
    def run_on_host(self, step):
        self.offsets["drawn"] = self.offsets["drawn"].clone()


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (NoDevice, "NoDevice.count is on cpu"),
        (PlainAdam, "self.optimizer counts its steps on the host"),
        (Hiding, "self.policy.drift is not saved"),
        (HidingInAClosure, "differs after a resume"),
        (UnsavedHelper, "self.helper.count is not saved"),
        (HelperOnTheHost, f"{__file__}:{UnsavedHelper.learn.__code__.co_firstlineno + 1}: uses a tensor"),
        (UntrainedHead, "head.weight gets gradients but is in no optimizer"),
        (RebindingHostWork, "runs with other operators, shapes, tensors or host values"),
    ],
)
def test_a_fault_in_what_an_agent_holds_is_named(agent, message):
    (fault,) = faults_of(agent).splitlines()[1:]
    assert message in fault


@pytest.mark.parametrize("agent", [SavedHelper, HostWork])
def test_a_saved_helper_its_scratch_space_and_work_on_the_host_are_no_faults(agent, caplog):
    rl.check_agent(agent)
    assert not caplog.records


def test_the_rest_is_checked_and_the_gap_is_told_if_an_agent_cannot_run_on_meta(caplog):
    class OwnGenerator(UnsavedHelper):
        def __init__(self, context):
            super().__init__(context)
            self.generator = torch.Generator(context.device)

    assert "self.helper.count is not saved" in faults_of(OwnGenerator) and "were not checked" in caplog.text

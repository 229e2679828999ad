"""Spectral norm against torch's, and channels-last weights."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from rl.networks import spectral
from tests.helpers import make_trainer, same_weights, small, warmed_up


def network(add_norm):
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Conv2d(inputs, 4, (3, 2), padding=1) for inputs in (3, 4, 4)))
    for layer in layers:
        add_norm(layer)
    return layers


def test_outputs_gradients_and_states_equal_torchs_through_several_updates():
    ours, theirs = network(spectral.add_spectral_norm).to(memory_format=torch.channels_last), network(spectral_norm)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    for x in torch.randn(3, 2, 3, 5, 5):
        with spectral.SpectralWeights(ours).normalized():
            outputs = ours(x), theirs(x)
        torch.testing.assert_close(*outputs)
        for layers, output in zip((ours, theirs), outputs, strict=True):
            output.square().mean().backward()
            torch.optim.SGD(layers.parameters(), lr=1).step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(ours(x), theirs.eval()(x))  # Outside the block, each layer does it for itself.


@pytest.mark.parametrize("options", [[], ["agent.double=true", "agent.munchausen_online=true"]])
def test_an_update_normalises_each_network_once_and_acting_changes_no_estimate(monkeypatch, options):
    trainer = warmed_up(make_trainer(small("btr", *options, env="atari")), 1)
    calls, divided = [], spectral._divided
    monkeypatch.setattr(
        spectral, "_divided", lambda group, refine: calls.append(refine) or divided(group, refine=refine)
    )
    before = trainer.weights()
    trainer.collect()
    assert same_weights(trainer.weights(), before) and calls == [False] * trainer.agent.vector_steps
    calls.clear()
    trainer.learn()
    assert calls == [True, False]


def test_moments_that_were_stored_in_the_plain_layout_go_on_with_channels_last_weights():
    arguments = small("btr", "agent.noisy=false", "agent.iqn=false", env="atari")
    first, second = (warmed_up(make_trainer(arguments), 2).agent for _ in range(2))
    state, batch = copy.deepcopy(first.state_dict()), first.replay.sample(8)
    moments = state["updater"]["moments"].values()
    assert not all(each["exp_avg"].is_contiguous() for each in moments)
    for each in moments:
        each |= {name: tensor.contiguous() for name, tensor in each.items()}
    second.load_state_dict(state)
    for agent in (first, second):
        agent.updater.update(agent.loss(batch).loss)
    assert same_weights(first.policy.state_dict(), second.policy.state_dict())

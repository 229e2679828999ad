"""An encoder's features from the pass that gives the outputs, and drawing weights again."""

import copy

import pytest
import torch
from torch import nn

import rl
from rl.errors import UserError
from rl.storage.spaces import Spaces
from tests.helpers import box
from tests.networks.test_networks import policy_for

IMAGES = Spaces(box((4, 24, 24), torch.uint8), 5, frame_stack=4)


def frames():
    torch.manual_seed(0)
    return torch.randint(256, (3, *IMAGES.obs.shape), dtype=torch.uint8)


@pytest.mark.parametrize("agent", ["rainbow", "ppo"])
def test_one_pass_gives_the_outputs_the_map_and_the_flat_features(agent):
    policy = policy_for(IMAGES, f"agent={agent}", "network=small", "network.shared_hidden=true")
    inputs, encoder, passes = policy.scaler(frames()), policy.body.encoder, []
    encoder.convolutions.register_forward_hook(lambda module, _, output: passes.append(output))
    *outputs, features = policy.body(inputs, with_features=True)
    assert len(passes) == 1 and features.maps[0] is passes[0] and features.maps[0].shape == (3, 32, 2, 2)
    assert features.maps[0].requires_grad and torch.equal(features.flat, encoder.hidden(encoder.flatten(passes[0])))
    torch.testing.assert_close(tuple(outputs) if agent == "ppo" else outputs[0], policy.body(inputs), rtol=0, atol=0)


def test_a_layer_appended_to_the_convolutions_reaches_the_heads():
    policy = policy_for(IMAGES, "agent=dqn", "network=small")
    assert policy(frames()).std(dim=0).all()
    policy.body.encoder.convolutions.append(nn.Threshold(torch.inf, 1.0))
    assert not policy(frames()).std(dim=0).gt(1e-6).any()


def test_an_encoder_with_no_image_says_that_it_has_no_convolutions():
    with pytest.raises(UserError, match="one image, not 0"):
        policy_for(Spaces(box((3,)), 2)).body.encoder.convolutions  # noqa: B018


def spoil(module):
    for parameter in module.parameters():
        parameter.detach().fill_(torch.nan)


@pytest.mark.parametrize(
    "settings",
    [
        "agent=rainbow network.initializer=xavier",
        "agent=btr network.impala_channels=[16]",
        "agent=ppo network.recurrent=lstm network.recurrent_units=64",
        "agent=a2c network.initializer=he network.spectral_norm=true",
        "agent=pqn network=hadamax",
    ],
)
def test_reset_weights_are_distributed_as_a_new_networks_are_and_stay_in_place(settings):
    torch.manual_seed(0)
    new = policy_for(IMAGES, *settings.split(), "network.hidden_units=128").eval()
    reset = copy.deepcopy(new)
    places = [(each.data_ptr(), each.stride()) for each in reset.parameters()]
    spoil(reset)
    for part in reset.body.children():  # Each part knows its own scheme.
        rl.reset_weights(part)
    assert [(each.data_ptr(), each.stride()) for each in reset.parameters()] == places
    for (name, first), again in zip(new.named_parameters(), reset.parameters(), strict=True):
        if torch.equal(first, first.round()) or "sigma" in name:
            assert torch.equal(again, first), name
        else:
            spread = pytest.approx(first.square().mean().sqrt().item(), rel=3 / first.numel() ** 0.5)
            assert not torch.equal(again, first) and again.square().mean().sqrt().item() == spread, name
    for layer in reset.modules():
        if nn.utils.parametrize.is_parametrized(layer):
            assert torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() == pytest.approx(1, abs=0.08)


def test_shrink_and_perturb_blends_the_old_weights_with_a_new_draw():
    torch.manual_seed(0)
    policy = policy_for(IMAGES, "agent=dqn")
    policy.scaler.calibrate(frames(), lambda x: x)
    old, fresh = copy.deepcopy(policy.state_dict()), copy.deepcopy(policy)
    for module, keep in ((fresh, 0.0), (policy, 0.8)):
        torch.manual_seed(1)
        rl.reset_weights(module, keep=keep)
    expected = {name: 0.8 * old[name] + 0.2 * new for name, new in fresh.state_dict().items()}
    torch.testing.assert_close(policy.state_dict(), expected)
    assert torch.equal(fresh.scaler.leaves[0].mean, old["scaler.leaves.0.mean"])


def test_a_module_that_cannot_be_reset_is_refused_before_anything_changes():
    module = nn.Sequential(nn.Linear(2, 2), nn.ParameterList([torch.ones(2)]))
    spoil(module)
    with pytest.raises(UserError, match="Cannot reset 1: give ParameterList a reset_parameters"):
        rl.reset_weights(module)
    assert module[0].weight.isnan().all()
    with pytest.raises(ValueError, match="keep must be from 0 to 1"):
        rl.reset_weights(module[0], keep=2)

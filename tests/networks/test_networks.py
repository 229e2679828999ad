import pytest
import torch

from rl.config.loading import load_config
from rl.device import native
from rl.networks.acting import mix_in_random, sample_actions
from rl.networks.layers import InputConv2d
from rl.networks.noise import FactoredNoise, Noise, NoisyLinear, draw_for_batches, draw_for_rows
from rl.networks.scaling import BoxScaler
from rl.networks.sparse.trunk import lay_out
from rl.storage.spaces import Spaces
from rl.training.building import build_policy
from tests.agents.plain import shake
from tests.helpers import box

PONG = Spaces(box((4, 84, 84), torch.uint8), 6, frame_stack=4)


def scaler_for(shape, dtype):
    return BoxScaler(box(shape, dtype), stacked=False)


def policy_for(spaces, *overrides):
    config = load_config(overrides)
    return build_policy(config, spaces)


def test_a_dueling_head_subtracts_the_mean_over_actions_for_each_atom_and_each_state():
    body = policy_for(Spaces(box((3,)), 2), "agent.atoms=2").body
    state, actions = body.state_stream.layers[0], body.action_stream.layers[0]
    with torch.no_grad():
        state.bias.copy_(torch.tensor([1.0, 5.0]))
        actions.bias.copy_(torch.tensor([1.0, 10.0, 3.0, 30.0]))
        for name, param in body.encoder.named_parameters():
            param.abs_().mul_(name.endswith("weight"))
    # An input of 0 reaches the streams as 0: V = (1, 5) and A = ((1, 10), (3, 30)), by action and then by atom.
    alone, among_others = torch.zeros(1, 3), torch.cat([torch.zeros(1, 3), torch.rand(4, 3)])
    assert body([alone])[0].tolist() == body([among_others])[0].tolist() == [[0.0, -5.0], [2.0, 15.0]]


@pytest.mark.parametrize(("draws_factors", "has_kernel"), [(True, True), (True, False), (False, False)])
def test_a_noisy_layer_is_a_linear_one_with_factorised_noise_on_its_parameters(draws_factors, has_kernel, monkeypatch):
    layers, x = [NoisyLinear(100, 3, noise_scale=0.5), NoisyLinear(100, 2, noise_scale=0.1)], torch.randn(2, 100)
    assert torch.equal(layers[0].weight_sigma, torch.full((3, 100), 0.05))
    for layer in layers:
        shake(layer, seed=0)
    lay_out(torch.nn.Identity(), layers[1:])
    monkeypatch.setattr("rl.networks.noise.LEAST_FACTORED", 300 if draws_factors else 301)
    torch.manual_seed(0)
    passes = draw_for_batches(layers, 2)
    assert isinstance(passes[0], FactoredNoise) == draws_factors
    monkeypatch.setattr(native, "is_usable", lambda: has_kernel)
    torch.manual_seed(0)
    rows = draw_for_rows(layers, 2)
    torch.manual_seed(0)
    for number, draw in enumerate(torch.randn(2, 205)):
        factors = iter((draw.sign() * draw.abs().sqrt()).split([100, 3, 100, 2]))
        for layer, by_batch, by_row in zip(layers, passes[number].apply(layers), rows.apply(layers), strict=True):
            into, out_of = next(factors), next(factors)
            weight = layer.weight + layer.weight_sigma * out_of.outer(into)
            expected = x @ weight.T + layer.bias + layer.bias_sigma * out_of
            found = by_batch(x)
            torch.testing.assert_close(found, expected)
            torch.testing.assert_close(by_row(x)[number], expected[number])
            losses, parameters = (each.square().mean() for each in (found, expected)), list(layer.parameters())
            gradients = [torch.autograd.grad(loss, parameters, retain_graph=True) for loss in losses]
            torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_under_autocast_noisy_weights_and_their_gradients_are_rounded_as_torch_rounds_them(monkeypatch):
    layer, x = NoisyLinear(70, 5, noise_scale=0.5), torch.randn(3, 70)
    monkeypatch.setattr("rl.networks.noise.LEAST_FACTORED", 0)
    (noise,) = draw_for_batches([layer], 1)

    def result():
        with torch.autocast("cpu", torch.bfloat16):
            output = noise.apply([layer])[0](x)
        return output, *torch.autograd.grad(output.sum(), list(layer.parameters()))

    monkeypatch.setattr(native, "threads_for", lambda _: 3)
    by_kernel = result()
    monkeypatch.setattr(native, "is_usable", lambda: False)
    torch.testing.assert_close(by_kernel, result())


@pytest.mark.parametrize(
    ("noise", "rows", "calls"), [(Noise.OFF, 1, 1), (Noise.PER_BATCH, 1, 2), (Noise.PER_ROW, 8, 2)]
)
def test_noise_is_off_or_shared_by_a_batch_or_drawn_for_each_row(noise, rows, calls):
    body, x = policy_for(Spaces(box((1,)), 2)).body, [torch.ones(8, 1)]
    first, second = (body(x, noise)[:, 0, 0] for _ in range(2))
    assert ((first - first[0]).abs() > 1e-6).sum() == rows - 1
    assert len({first[0].item(), second[0].item()}) == calls


@pytest.mark.parametrize("actions", [3, 40])
def test_the_dueling_streams_join_alike_for_few_actions_and_for_many(actions):
    body, x = policy_for(Spaces(box((3,)), actions)).body, [torch.rand(5, 3)]
    value, advantages = (head(body.encoder(x).flat).view(5, -1, 51) for head in (body.state_stream, body.action_stream))
    torch.testing.assert_close(body(x), value + advantages - advantages.mean(dim=1, keepdim=True))


@pytest.mark.parametrize(("kernel", "stride", "width"), [(6, 6, 84), (8, 4, 84), ((3, 8), (2, 4), 20), (5, 5, 84)])
def test_the_first_convolution_and_its_gradients_are_torchs(kernel, stride, width):
    ours = InputConv2d(4, 5, kernel, stride, frames=4, still_gain=1).double()
    theirs = torch.nn.Conv2d(4, 5, kernel, stride).double()
    theirs.load_state_dict(ours.state_dict())
    x, results = torch.randn(3, 4, 30, width, dtype=torch.float64), []
    for layer in (ours, theirs):
        results.append([layer(x), *torch.autograd.grad(layer(x).sin().sum(), list(layer.parameters()))])
    torch.testing.assert_close(*results)


def test_calibration_gives_the_per_pixel_mean_and_four_deviations_of_the_rest():
    torch.manual_seed(0)
    obs = (torch.randint(150, (1, 2, 5, 5)) + torch.randint(100, (60, 2, 5, 5))).to(torch.uint8)
    scaler = scaler_for((2, 5, 5), torch.uint8)
    torch.testing.assert_close(scaler(obs), obs / 255)
    for batch in obs.split([1, 9, 50]):
        scaler.calibrate(batch)
    centred = obs - obs.float().mean(dim=0)
    torch.testing.assert_close(scaler(obs), centred / (4 * centred.std(correction=0)))
    assert scaler.to("meta")(obs.to("meta")).is_contiguous(memory_format=torch.channels_last)


def test_each_element_of_a_float_vector_gets_its_own_scale():
    torch.manual_seed(0)
    obs, scaler = torch.randn(50, 2) * torch.tensor([0.1, 30.0]), scaler_for((2,), torch.float32)
    for batch in obs.split(10):
        scaler.calibrate(batch)
    assert scaler(obs).std(dim=0, correction=0).tolist() == pytest.approx([0.25, 0.25], rel=1e-4)


def test_a_screen_that_stood_still_during_warm_up_gives_bounded_input():
    scaler = scaler_for((1, 2, 2), torch.uint8)
    scaler.calibrate(torch.zeros(4, 1, 2, 2, dtype=torch.uint8))
    assert scaler(torch.full((1, 1, 2, 2), 255, dtype=torch.uint8)).max() == pytest.approx(100)


@pytest.mark.parametrize("shape", [(4,), (1, 3, 3), (2, 3, 3, 3)])
def test_scaling_leaves_the_callers_floats_alone(shape):
    scaler, obs = scaler_for(shape, torch.float32), torch.ones(2, *shape)
    scaler.calibrate(obs)
    assert not scaler(obs).any()
    assert obs.eq(1).all()


def test_colour_frames_become_channels_without_being_scrambled():
    obs = torch.rand(1, 2, 5, 7, 3)
    assert torch.equal(scaler_for((2, 5, 7, 3), torch.float32)(obs)[0, 3 + 2], obs[0, 1, :, :, 2])


@pytest.mark.parametrize("network", ["small", "impala"])
@pytest.mark.parametrize("frame", [(84, 84), (36, 30, 3), (3, 30, 36)])
def test_still_gain_scales_what_the_frames_of_a_stack_share_colour_by_colour(network, frame):
    torch.manual_seed(0)
    spaces = Spaces(box((4, *frame)), 3, frame_stack=4)
    damped, plain = (policy_for(spaces, f"network={network}", f"network.still_gain={g}").eval() for g in (0.25, 1))
    plain.load_state_dict(damped.state_dict())
    still, moving = torch.randn(2, 1, *frame), torch.randn(2, 2, *frame)
    moving = torch.cat([moving, -moving], dim=1)  # Its mean over the frames is 0.

    def features(policy, obs):
        return policy.body.encoder(policy.scaler(obs)).flat

    torch.testing.assert_close(features(damped, 4 * still + moving), features(plain, still + moving))
    assert not torch.allclose(features(damped, still + moving), features(plain, still + moving), atol=1e-3)


@pytest.mark.parametrize("frame_stack", [None, 1])
def test_still_gain_leaves_a_single_frame_alone(frame_stack):
    torch.manual_seed(0)
    spaces = Spaces(box((frame_stack or 3, 84, 84)), 3, frame_stack=frame_stack)
    damped, plain = (policy_for(spaces, f"network.still_gain={gain}") for gain in (0.25, 1))
    plain.load_state_dict(damped.state_dict())
    obs = torch.randn(2, *spaces.obs.shape)
    assert torch.equal(damped(obs), plain(obs))


@pytest.mark.parametrize("agent", ["rainbow", "a2c"])
@pytest.mark.parametrize("shape", [(4, 84, 84), (2, 210, 160, 3), (4, 128), ()])
def test_the_network_fits_itself_to_the_observation(agent, shape):
    policy = policy_for(Spaces(box(shape, torch.uint8), 5), f"agent={agent}", "network.hidden_units=4")
    assert policy(torch.zeros(3, *shape, dtype=torch.uint8)).shape == (3, 5)


NATURE_CONVOLUTIONS = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64


@pytest.mark.parametrize(
    ("overrides", "count"),
    [
        (["agent=dqn", "recipe=paper"], NATURE_CONVOLUTIONS + 3137 * 512 + 513 * 6),
        (["agent=a2c", "recipe=paper"], NATURE_CONVOLUTIONS + 3137 * 512 + 513 * 7),
        (["agent=rainbow", "recipe=paper"], NATURE_CONVOLUTIONS + 2 * (2 * 3137 * 512 + 513 * 7 * 51)),
        (["agent=rainbow"], 145 * 32 + 289 * 32 + (32 * 49 + 1) * 256 + 2 * 256 + 2 * 257 * 7 * 51),
    ],
)
def test_the_networks_have_their_published_sizes(overrides, count):
    assert sum(param.numel() for param in policy_for(PONG, *overrides).parameters()) == count


def test_sampled_actions_follow_the_softmax(device):
    torch.manual_seed(0)
    logits = torch.tensor([0.1, 0.6, 0.3], device=device).log().expand(40_000, 3)
    assert (sample_actions(logits).bincount() / 40_000).tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


def test_each_env_explores_on_its_own(device):
    torch.manual_seed(0)
    actions = mix_in_random(torch.zeros(40_000, dtype=torch.int64, device=device), 0.3, 3)
    assert (actions.bincount() / 40_000).tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.01)

"""DrQ's augmentation, the Hadamax encoder and the initialisers, against plain versions."""

import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import rl
from rl.agents.augmentation import augment, augment_images
from rl.config.loading import load_config
from rl.device import native
from rl.networks.scaling import BoxScaler
from rl.storage.spaces import Spaces
from tests.agents.plain import COMMON, REWARDS, assert_took_adams_first_step, copy_of, huber, linear, recording, shake
from tests.helpers import ScriptedEnv, box, make_trainer, warmed_up

SIDE = 17
IMAGES = torch.randint(256, (6, 2, SIDE, SIDE), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


class ImageEnv(ScriptedEnv):
    def __init__(self):
        super().__init__(REWARDS, ending="terminated")
        self.single_observation_space = Box(0, 255, IMAGES.shape[1:], np.uint8)

    def _observe(self):
        return IMAGES[self._count]


def explain(changed, image, shift):
    """Return the offset and the gain by which padding with the edge and cropping give `changed`."""
    padded = np.pad(image.numpy().astype(float), [(0, 0), (shift, shift), (shift, shift)], "edge")
    for down, across in itertools.product(range(2 * shift + 1), repeat=2):
        crop = padded[:, down : down + SIDE, across : across + SIDE]
        if np.allclose(changed, (gain := changed.sum().item() / crop.sum()) * crop, rtol=1e-4):
            return (down, across), gain
    raise AssertionError("It is no crop.")


def test_each_image_has_its_own_shift_and_brightness_which_its_frames_share():
    changed = augment_images(IMAGES[:1].expand(300, -1, -1, -1), shift=2, intensity=0.1)
    offsets, gains = zip(*(explain(each, IMAGES[0], 2) for each in changed), strict=True)
    assert set(offsets) == set(itertools.product(range(4), repeat=2))
    # A standard normal that is clipped at 2 has a deviation of 0.96.
    assert [min(gains), max(gains), np.mean(gains), np.std(gains)] == pytest.approx([0.8, 1.2, 1, 0.096], abs=0.015)


@pytest.mark.parametrize("shift", [1, 3, 2 * SIDE])
def test_the_augmentations_kernel_equals_its_operators(shift, monkeypatch):
    def changed():
        torch.manual_seed(0)
        return augment_images(IMAGES[..., :5, :].repeat(8, 1, 1, 1), shift=shift, intensity=0.1)

    by_kernel, rounded = changed(), torch.autocast("cpu", torch.bfloat16)(changed)()
    monkeypatch.setattr(native, "threads_for", lambda _: 3)
    in_threads = changed()
    monkeypatch.setattr(native, "is_usable", lambda: False)
    expected = changed()
    assert torch.equal(by_kernel, expected) and torch.equal(in_threads, expected)
    assert rounded.dtype == torch.bfloat16 and torch.equal(rounded, expected.bfloat16())


def test_augmented_frames_are_scaled_as_bytes_are_and_stay_bfloat16_only_under_autocast():
    scaler = BoxScaler(box(IMAGES.shape[1:], torch.uint8), stacked=True)
    scaler.calibrate(IMAGES)
    expected = scaler(IMAGES)
    torch.testing.assert_close([scaler(IMAGES.float()), scaler(IMAGES.bfloat16())], [expected] * 2)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(scaler(IMAGES.bfloat16()), expected.bfloat16(), rtol=0, atol=0.01)


@pytest.mark.parametrize("agent", ["drq", "spr", "bbf"])
def test_in_an_unknown_env_a_picture_is_shifted_and_a_grid_is_not(agent):
    settings = load_config([f"agent={agent}", "env=gym"]).agent
    torch.manual_seed(0)
    picture, grid = IMAGES[0], IMAGES[0, :, :16, :16]
    pictures, grids = (
        augment(each.repeat(40, 1, 1, 1), settings, Spaces(box(each.shape, torch.uint8), 2)) for each in (picture, grid)
    )
    assert {explain(each, picture, 4)[0][0] for each in pictures} == set(range(8))
    torch.testing.assert_close(grids / grids.sum(dim=(1, 2, 3), keepdim=True), (grid / grid.sum()).expand_as(grids))


def same_padding(x, window, stride, value):
    total = (math.ceil(x.shape[1] / stride) - 1) * stride + window - x.shape[1]
    return torch.nn.functional.pad(x, [total // 2, total - total // 2] * 2, value=value)


def gelu(x):
    return x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def normed(weights, name, x, epsilon):
    centred = x - x.mean(dim=-1, keepdim=True)
    scaled = centred / (centred.square().mean(dim=-1, keepdim=True) + epsilon).sqrt()
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


BLOCKS = [{"channels": 3, "kernel": 4, "pool": 4, "stride": 4}, {"channels": 4, "kernel": 3, "pool": 3, "stride": 1}]


def hadamax(weights, image):
    """Kooi et al. (2025)."""
    x = image / 255
    for number, block in enumerate(BLOCKS):
        size, product = block["kernel"], 1
        patches = same_padding(x, size, 1, 0).unfold(1, size, 1).unfold(2, size, 1)
        for branch in (f"encoder.trunk.pictures.0.{number}.branches.{side}" for side in range(2)):
            summed = (
                torch.einsum("chwij,ocij->hwo", patches, weights[f"{branch}.0.weight"]) + weights[f"{branch}.0.bias"]
            )
            product = product * gelu(normed(weights, f"{branch}.1", summed, 1e-6))
        pool = block["pool"], block["stride"]
        x = same_padding(product.permute(2, 0, 1), *pool, -math.inf).unfold(1, *pool).unfold(2, *pool).amax(dim=(3, 4))
    return gelu(
        normed(weights, "encoder.hidden.1", linear(weights, "encoder.hidden.0", x.permute(1, 2, 0).flatten()), 1e-5)
    )


def test_drqs_update_through_the_hadamax_encoder():
    """Kostrikov et al. (2021), with one augmentation of each observation."""
    settings = COMMON | {"network": "hadamax", "network.hadamax_blocks": BLOCKS, "network.layer_norm": True}
    settings |= {"agent.augment": True, "agent.augment_shift": 1, "agent.augment_intensity": 0.3, "agent.n_step": 2}
    settings |= {"network.activation": "gelu"}
    settings |= {"agent.batch_size": 8, "agent.samples_per_insert": 4, "replay.capacity": 64, "replay.min_size": 20}
    trainer = warmed_up(rl.make_trainer(ImageEnv(), "drq", settings))
    agent, sampled, changed = trainer.agent, [], []
    shake(agent.policy, seed=1)
    shake(agent.target, seed=2)
    online, target = copy_of(agent.policy.body), copy_of(agent.target)
    agent.replay.sample, agent.augment = recording(agent.replay.sample, sampled), recording(agent.augment, changed)
    trainer.learn()

    def q(weights, image):
        x = hadamax(weights, image)
        advantage = linear(weights, "action_stream.layers.0", x)
        return linear(weights, "state_stream.layers.0", x) + advantage - advantage.mean()

    (batch,), loss, draws = sampled, 0, []
    for row, (obs, next_obs) in enumerate(zip(*changed, strict=True)):
        draws += [explain(obs, batch.obs[row], 1), explain(next_obs, batch.next_obs[row], 1)]
        goal = batch.reward[row] + batch.discount[row] * q(target, next_obs)[q(online, next_obs).argmax()].item()
        loss += huber(q(online, obs)[batch.action[row]] - goal) / 8
    assert len(set(draws)) > 12 and max(abs(gain - 1) for _, gain in draws) > 0.2
    assert_took_adams_first_step(trainer, online, loss)


def test_pqn_augments_what_it_learns_from_and_not_what_it_acts_on():
    settings = {"agent.augment": True, "agent.rollout_steps": 4, "agent.warmup_steps": 8}
    trainer, seen = rl.make_trainer(ImageEnv(), "pqn", settings), set()
    trainer.policy.scaler.register_forward_pre_hook(lambda _, x: seen.add((torch.is_grad_enabled(), x[0].dtype)))
    warmed_up(trainer, 1)
    assert seen == {(True, torch.float32), (False, torch.uint8)}


def test_hadamax_has_the_papers_size():
    encoder = make_trainer(["agent=ppo", "network=hadamax", "env.exact_resets=true"], device="meta").policy.body.encoder
    assert (encoder.trunk.features, encoder.features) == (7_744, 512)


@pytest.mark.parametrize(
    ("name", "deviations", "bound"),
    [
        ("he", [math.sqrt(2 / 300), math.sqrt(1 / 500)], 2 / 0.8796),
        ("xavier", [math.sqrt(2 / 800), math.sqrt(2 / 502)], 3**0.5),
    ],
)
def test_an_initializer_gives_its_deviations(name, deviations, bound):
    settings = {"network.initializer": name, "network.vector_units": [300], "network.hidden_units": 500}
    body = rl.make_trainer(ScriptedEnv([[0]] * 2), "pqn", settings).policy.body
    for layer, deviation in zip((body.encoder.hidden[0], body.action_stream.layers[0]), deviations, strict=True):
        assert layer.weight.std().item() == pytest.approx(deviation, rel=0.06) and not layer.bias.any()
        assert layer.weight.abs().max().item() / deviation == pytest.approx(bound, rel=0.04)

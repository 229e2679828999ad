"""SPR and BBF, against plain versions of their recipes."""

import math

import pytest
import torch
from torch.nn import functional

import rl
from envs.atari import AtariEnv
from rl.config.loading import load_config
from rl.errors import UserError
from rl.networks.impala import _Pool
from tests.agents.plain import EPSILON, RATE, REWARDS, copy_of, recording, shake
from tests.helpers import ScriptedEnv, box, make_trainer, run_here, same_weights, small, warmed_up

ATOMS = torch.linspace(-1, 2, 5)
# The frame that each env shows at each step of its episode.
FRAMES = torch.randint(256, (2, 6, 1, 12, 12), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
SHARED = {
    "agent.batch_size": 12,
    "agent.samples_per_insert": 6,
    "agent.prediction_steps": 2,
    "agent.atoms": 5,
    "agent.value_min": -1.0,
    "agent.value_max": 2.0,
    "agent.reward_scale": 1.0,
    "agent.discount": 0.8,
    "agent.epsilon": {"start": 1.0, "end": 1.0},
    "network.normalize_input": False,
    "network.hidden_units": 5,
    "optimizer.learning_rate": RATE,
    "optimizer.epsilon": EPSILON,
    "optimizer.max_grad_norm": None,
    "replay.capacity": 64,
    "replay.min_size": 40,
}
OWN = {
    "spr": {"agent.n_step": 3, "network.convolutions": [{"channels": 3, "kernel": 4, "stride": 4, "padding": 0}]},
    "bbf": {"agent.n_step": 4, "agent.final_n_step": 1, "agent.final_discount": 0.95, "agent.anneal_updates": 8}
    | {"network.impala_channels": [3]},
}


class Slides(ScriptedEnv):
    def __init__(self, ending="terminated"):
        super().__init__(REWARDS, ending=ending)
        self.single_observation_space = box(FRAMES.shape[2:], torch.uint8)

    def _observe(self):
        return FRAMES[[0, 1], self._count]


def make(name, ending="terminated", **changes):
    return rl.make_trainer(Slides(ending), name, SHARED | OWN[name] | changes)


def mirrored(obs):
    """Stands in for the augmentation, so that an observation that misses it shows."""
    return obs.flip(-1)


def convolve(weights, name, x, **options):
    return functional.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], **options)


def linear(weights, name, x, noise=None):
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    if noise:
        weight = weight + weights[f"{name}.weight_sigma"] * next(noise)
        bias = bias + weights[f"{name}.bias_sigma"] * next(noise)
    return weight @ x + bias


def rescaled(z):
    return (z - z.min()) / (z.max() - z.min() + 1e-5)


def flat(z):
    return z.permute(1, 2, 0).flatten()


def latent(name, weights, env, t):
    x, at = mirrored(FRAMES[env, t]) / 255, "encoder.trunk.pictures.0"
    if name == "spr":
        return rescaled(convolve(weights, f"{at}.0", x, stride=4).relu())
    x = functional.max_pool2d(convolve(weights, f"{at}.0", x, padding=1), 3, 2, 1)
    for block in (2, 3):
        inner = convolve(weights, f"{at}.{block}.first", x.relu(), padding=1)
        x = x + convolve(weights, f"{at}.{block}.second", inner.relu(), padding=1)
    return rescaled(x.relu())


def probabilities(name, weights, z, noise):
    """[A, atoms]."""
    streams = ("action_stream", "state_stream")
    if name == "spr":
        x, draws = flat(z), iter(each for into, out_of in noise.factors for each in (out_of.outer(into), out_of))
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient / math.sqrt(2))
        advantage, value = (
            linear(weights, f"{each}.layers.1", linear(weights, f"{each}.layers.0", x, draws).relu(), draws)
            for each in streams
        )
    else:
        x = linear(weights, "encoder.hidden.0", flat(z)).relu()
        advantage, value = (linear(weights, f"{each}.layers.0", x) for each in streams)
    return (value + advantage.view(2, 5) - advantage.view(2, 5).mean(dim=0)).softmax(dim=1)


def projection(name, weights, z):
    layers = ["state_stream.layers.0", "action_stream.layers.0"] if name == "spr" else ["encoder.hidden.0"]
    return torch.cat([linear(weights, layer, flat(z)) for layer in layers])


def transitions(name, weights, latents, actions):
    """The batch norm ties the samples together, so this alone takes them all."""
    planes = functional.one_hot(actions, 2).float()[:, :, None, None].expand(-1, -1, *latents.shape[2:])
    x = convolve(weights, "layers.0", torch.cat([latents, planes], dim=1), padding=1).relu()
    if name == "spr":
        x = (x - x.mean((0, 2, 3), keepdim=True)) / (x.var((0, 2, 3), correction=0, keepdim=True) + 1e-5).sqrt()
        x = x * weights["layers.2.weight"][:, None, None] + weights["layers.2.bias"][:, None, None]
    return torch.stack([rescaled(each) for each in convolve(weights, "layers.3", x, padding=1).relu()])


@torch.no_grad()
def target_distribution(name, online, target, env, t, noises, *, n, gamma, ending):
    rewards = REWARDS[env][t : t + n]
    later = t + len(rewards)
    discount = 0.0 if later == len(REWARDS[env]) and ending == "terminated" else gamma ** len(rewards)
    choice = (probabilities(name, online, latent(name, online, env, later), noises[1]) @ ATOMS).argmax()
    following = probabilities(name, target, latent(name, target, env, later), noises[0])[choice]
    moved = (sum(gamma**k * each for k, each in enumerate(rewards)) + discount * ATOMS).clamp(-1, 2)
    return (1 - (ATOMS[:, None] - moved).abs() / 0.75).clamp(min=0) @ following


@pytest.mark.parametrize(("name", "ending"), [("spr", "terminated"), ("bbf", "truncated")])
def test_an_update(name, ending, monkeypatch):
    monkeypatch.setattr("rl.networks.noise.LEAST_FACTORED", 0)  # As at full size.
    trainer = make(name, ending)
    agent, batches, noises = trainer.agent, [], []
    modules = agent.policy.body, agent.transition_model, agent.predictor, agent.target
    for seed, module in enumerate(modules):
        shake(module, seed=seed)
    if name == "spr":  # It has no target network of its own.
        agent.sync_targets()
    warmed_up(trainer)
    rows = agent.replay.filled_rows()
    priority = 1 + torch.arange(len(rows["mass"])) % 3 * float(name == "spr")
    agent.replay.update_priorities(rows["mass"].nonzero()[:, 0], priority[rows["mass"] > 0])
    unit = rows["mass"][rows["mass"] > 0].min()
    # BBF is half way through its annealing: from 4 to 1 steps, and from 0.2 to 0.05 below a discount of 1.
    agent.updater.count += 4
    horizon = {"n": 3, "gamma": 0.8} if name == "spr" else {"n": 2, "gamma": 0.9}
    online, model, predictor, target = map(copy_of, modules)
    agent.augment, agent.replay.sample = mirrored, recording(agent.replay.sample, batches)
    agent._draw_noises = lambda draw=agent._draw_noises: noises.extend(draw()) or iter(noises)
    trainer.learn()

    (batch,) = batches
    envs = (batch.slot % 2).tolist()
    samples = [(env, FRAMES[env].tolist().index(obs.tolist())) for env, obs in zip(envs, batch.obs, strict=True)]
    latents, divergences, errors = [latent(name, online, *each) for each in samples], [], [0.0] * 12
    for sample, z, action in zip(samples, latents, batch.action, strict=True):
        wanted = target_distribution(name, online, target, *sample, noises, **horizon, ending=ending)
        divergences.append(
            (wanted.xlogy(wanted) - wanted * probabilities(name, online, z, noises[2])[action].log()).sum()
        )
    predicted, counted = torch.stack(latents), 0
    for k in (1, 2):
        later = (batch.slot + 2 * (k - 1)).tolist()
        actions = torch.tensor([rows["action"][row] if row < len(rows["action"]) else 0 for row in later])
        predicted = transitions(name, model, predicted, actions)
        for row, (env, t) in enumerate(samples):
            if t + k < len(REWARDS[env]) + (ending == "truncated"):
                guess = predictor["weight"] @ projection(name, online, predicted[row]) + predictor["bias"]
                wanted = projection(name, target, latent(name, target, env, t + k)).detach()
                errors[row] += (2 - 2 * functional.cosine_similarity(guess, wanted, dim=0)) / 2
                counted += 1
    # At step 40 of 100,000, beta has hardly left 0.4.
    weights = (priority[batch.slot] ** 0.5) ** -(0.4 + 0.6 * 40 / 100_000)
    losses = [divergence + 5 * error for divergence, error in zip(divergences, errors, strict=True)]
    loss = (weights / weights.max() * torch.stack(losses)).mean()

    assert 12 < counted < 24
    assert trainer.report().scalars["train/loss"] == pytest.approx(loss.item(), rel=1e-4)
    loss.backward()
    for module, before in zip(modules, (online, model, predictor), strict=False):
        for key, param in module.named_parameters():
            old, gradient = before[key], before[key].grad
            torch.testing.assert_close(param.grad, gradient, rtol=1e-3, atol=1e-5)
            decayed = old * (1 - RATE * 0.1 * (name == "bbf"))
            torch.testing.assert_close(param, decayed - RATE * gradient / (gradient.abs() + EPSILON), rtol=0, atol=1e-4)
    for key, param in agent.target.named_parameters():
        new = agent.policy.body.get_parameter(key)
        torch.testing.assert_close(param, new if name == "spr" else 0.995 * target[key] + 0.005 * new)
    if name == "spr":  # The Q loss alone sets a priority.
        torch.testing.assert_close(rows["mass"][batch.slot] / unit, torch.stack(divergences).sqrt(), rtol=1e-3, atol=0)


def test_with_bfloat16_sprs_loss_and_gradient_are_nearly_the_same(monkeypatch):
    monkeypatch.setattr("rl.networks.noise.LEAST_FACTORED", 0)

    def first_update(bf16):
        trainer = warmed_up(make("spr", **{"learner.bf16": bf16, "network.hidden_units": 32}))
        logs = trainer.agent.learn()
        gradient = torch.cat([each.grad.flatten() for each in trainer.agent.updater.parameters])
        return logs["spr_loss"].item(), gradient

    (loss, gradient), (rounded_loss, rounded) = first_update(False), first_update(True)
    assert rounded_loss == pytest.approx(loss, rel=0.02) and rounded_loss != loss
    assert functional.cosine_similarity(rounded, gradient, dim=0) > 0.99


def test_bbf_acts_and_is_evaluated_with_its_target_network(tmp_path):
    agent = make("bbf", **{"agent.epsilon": {"start": 0.0, "end": 0.0}}).agent
    for favourite in (0, 1):
        for body, action in ((agent.target, favourite), (agent.policy.body, 1 - favourite)):
            body.action_stream.layers[0].bias.data.view(2, 5).zero_()[action, -1] = 100
        with torch.no_grad():
            assert agent.act(FRAMES[:, 0]).tolist() == agent.policy.act(FRAMES[:, 0]).tolist() == [favourite] * 2
    assert agent.policy.train().body.training and not agent.target.training
    run_here(*small("bbf", "total_steps=64", env="atari"), f"run_dir={tmp_path}")
    policy = rl.load_policy(tmp_path)
    assert not same_weights(policy.acting_body.state_dict(), policy.body.state_dict())


def test_a_reset_shrinks_the_convolutions_replaces_the_rest_and_restarts_the_annealing():
    trainer = warmed_up(make("bbf", **{"agent.reset_period_updates": 30, "total_steps": 130}), 10)
    agent, horizons = trainer.agent, []
    modules = {"online": agent.policy.body, "target": agent.target}
    modules |= {"trunk of the model": agent.transition_model, "predictor": agent.predictor}
    parameters = {f"{name}.{key}": each for name, module in modules.items() for key, each in module.named_parameters()}
    for param in parameters.values():
        param.data.fill_(100)
    assert list(agent.host_steps) == [60] == [trainer.steps]
    agent.replay.sample = lambda *_, sample=agent.replay.sample, **given: horizons.append(given) or sample(*_, **given)
    agent.sample()
    agent.run_on_host(60)
    agent.sample()

    # A fresh weight is below 1, and a fresh bias is 0.
    for key, param in parameters.items():
        fresh = param - (50 if "trunk" in key else 0)
        assert 0 < fresh.abs().max() < 1.2 if key.endswith("weight") else not fresh.any(), key
    assert not same_weights(agent.target.state_dict(), agent.policy.body.state_dict())
    assert not any(each.any() for state in agent.updater.optimizer.state.values() for each in state.values())
    found = [float(given[key]) for given in horizons for key in ("n_step", "discount")]
    assert found == pytest.approx([1, 0.95, 4, 0.8])


def published(agent, *overrides):
    arguments = [f"agent={agent}", "recipe=atari100k", "env.exact_resets=true", *overrides]
    return make_trainer(arguments, device="meta").agent


def test_the_sizes_resets_and_schedules_are_the_published_ones():
    spr, bbf = published("spr"), published("bbf")
    assert [(each.vector_steps * each.context.num_envs, each.updates_per_iteration) for each in (spr, bbf)] == [
        (1, 2)
    ] * 2
    assert (spr.policy.body.encoder.features, spr.predictor.in_features) == (64 * 7 * 7, 512)
    assert (bbf.policy.body.encoder.trunk.features, bbf.predictor.in_features) == (128 * 11 * 11, 2048)
    assert list(bbf.host_steps) == [20_000, 40_000, 60_000]
    assert list(published("bbf", "agent.samples_per_insert=256").host_steps) == list(range(5_000, 90_001, 5_000))


@pytest.mark.parametrize("agent", ["spr", "bbf"])
def test_it_keeps_the_contract(agent):
    sizes = {"network.impala_channels": [2], "network.convolutions": None} if agent == "bbf" else {}
    sizes |= {"network.hidden_units": 4, "agent.batch_size": 2, "agent.samples_per_insert": 1}
    env = AtariEnv("pong", 2, device="cpu", exact_resets=True, translate=False)
    rl.check_agent(agent, env, sizes | {"replay.capacity": 64, "replay.min_size": 8, "agent.prediction_steps": 2})


def test_what_they_cannot_do_is_refused_and_a_gpu_keeps_their_settings():
    with pytest.raises(UserError, match="must be one image"):
        make_trainer(["agent=spr", "env=cartpole"])
    with pytest.raises(UserError, match="final_n_step=5 is more than"):
        make("bbf", **{"agent.final_n_step": 5})
    with pytest.raises(UserError, match="published ones are recipe=atari100k"):
        load_config(["agent=bbf", "recipe=paper"])
    assert load_config(["agent=bbf"], has_gpu=True) == load_config(["agent=bbf"], has_gpu=False)


@pytest.mark.parametrize("size", [(1, 2), (7, 10), (12, 5)])
def test_pooling_without_a_gradient_equals_torchs(size):
    x = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    before = x.clone()
    assert torch.equal(_Pool()(x), functional.max_pool2d(x, 3, 2, 1)) and torch.equal(x, before)

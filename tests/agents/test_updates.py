"""One whole update of each Q agent, against a plain version of its paper's equations."""

import math

import pytest
import torch

from tests.agents.plain import (
    COMMON,
    REWARDS,
    allowed,
    assert_took_adams_first_step,
    copy_of,
    features,
    huber,
    linear,
    make,
    recording,
    shake,
)

Q_DEFAULTS = COMMON | {
    "agent.batch_size": 12,
    "agent.samples_per_insert": 6,
    "agent.n_step": 1,
    "agent.noisy": False,
    "agent.double": False,
    "agent.dueling": False,
    "agent.distributional": False,
    "agent.atoms": 5,
    "agent.value_min": -1.0,
    "agent.value_max": 2.0,
    "agent.iqn": False,
    "agent.quantiles": 3,
    "agent.munchausen": False,
    "agent.munchausen_scale": 0.7,
    "agent.munchausen_temperature": 0.4,
    "agent.munchausen_floor": -0.3,
    "agent.munchausen_online": False,
    "agent.fixed_quantiles": False,
    "agent.action_masks": False,
    "agent.epsilon": {"start": 1.0, "end": 1.0},
    "replay.capacity": 64,
    "replay.min_size": 40,
    "replay.prioritized": False,
    "replay.priority_exponent": 0.6,
    "replay.importance_exponent": {"start": 0.2, "end": 1.0, "steps": 80},
}
SWITCHES = ["agent.double", "agent.dueling", "agent.distributional", "replay.prioritized"]
RAINBOW = dict.fromkeys(SWITCHES, True) | {"agent.n_step": 3}
BTR = {"agent.iqn": True, "agent.munchausen": True, "agent.dueling": True, "replay.prioritized": True}
Q_CASES = {
    "dqn": ("dqn", {}),
    "dqn, clipped": ("dqn", {"optimizer.max_grad_norm": 0.05}),
    "rainbow": ("rainbow", RAINBOW),
    "btr": ("btr", BTR | {"agent.n_step": 2}),
    "btr, as published": ("btr", BTR | {"agent.munchausen_online": True}),
    "qrdqn": ("qrdqn", {"agent.fixed_quantiles": True}),
    "rainbow with fixed quantiles": ("rainbow", RAINBOW | {"agent.fixed_quantiles": True}),
    "dqn, masked": ("dqn", {"agent.action_masks": True}),
    "rainbow, masked": ("rainbow", RAINBOW | {"agent.action_masks": True}),
    "btr, masked": ("btr", BTR | {"agent.action_masks": True}),
    **{f"rainbow without {key}": ("rainbow", RAINBOW | {key: False}) for key in SWITCHES},
    "rainbow with one step": ("rainbow", RAINBOW | {"agent.n_step": 1}),
    **{f"dqn with {key}": ("dqn", {key: True}) for key in ("agent.iqn", "agent.munchausen")},
    **{f"rainbow with {key}": ("rainbow", RAINBOW | {key: True}) for key in ("agent.iqn", "agent.munchausen")},
}


def in_use(settings):
    """Leave out the settings of the extensions that are off, which would be refused."""
    has_quantiles = settings["agent.iqn"] or settings["agent.fixed_quantiles"]
    is_on = {
        ("agent.atoms", "agent.value_"): settings["agent.distributional"] and not has_quantiles,
        ("agent.distributional",): not (settings["agent.distributional"] and has_quantiles),
        ("agent.quantiles",): has_quantiles,
        ("agent.munchausen_",): settings["agent.munchausen"],
        ("replay.priority_", "replay.importance_"): settings["replay.prioritized"],
    }
    off = tuple(prefix for prefixes, on in is_on.items() if not on for prefix in prefixes)
    return {key: value for key, value in settings.items() if not key.startswith(off)}


class PlainQ:
    """Mnih et al. (2015), Hessel et al. (2018), Dabney et al. (2018) and Vieillard et al. (2020), for one sample."""

    def __init__(self, settings, online, target):
        self.s, self.online, self.target = (
            {key.partition(".")[2]: each for key, each in settings.items()},
            online,
            target,
        )
        self.atoms = torch.linspace(self.s["value_min"], self.s["value_max"], self.s["atoms"])
        self.categorical = self.s["distributional"] and not self.s["iqn"] and not self.s["fixed_quantiles"]

    def outputs(self, weights, obs, fractions):
        """[A, size]: values, quantiles, or the probabilities of the atoms."""

        def streams(x):
            advantage = linear(weights, "action_stream.layers.0", x).view(2, -1)
            if not self.s["dueling"]:
                return advantage
            return linear(weights, "state_stream.layers.0", x) + advantage - advantage.mean(dim=0)

        x = features(weights, obs)
        if self.s["iqn"]:
            cosines = [torch.cos(math.pi * torch.arange(64) * fraction) for fraction in fractions]
            return torch.cat([streams(x * linear(weights, "embedding.layer", each).relu()) for each in cosines], dim=1)
        return streams(x).softmax(dim=1) if self.categorical else streams(x)

    def q(self, outputs):
        return outputs @ self.atoms if self.categorical else outputs.mean(dim=1)

    @torch.no_grad()
    def bootstrap(self, env, t, action, fractions):
        """Return the reward, the discount and the outputs that follow."""
        s, rewards = self.s, REWARDS[env][t : t + self.s["n_step"]]
        reward = sum(s["discount"] ** k * each for k, each in enumerate(rewards))
        later = t + len(rewards)
        discount = 0.0 if later == len(REWARDS[env]) else s["discount"] ** len(rewards)
        following = self.outputs(self.target, later, fractions[0])
        next_q = self.q(self.outputs(self.online, later, fractions[0]) if s["double"] else following)
        open_now, open_later = allowed(t, s["action_masks"]), allowed(later, s["action_masks"])
        following, next_q = following[open_later], next_q[open_later]
        if not s["munchausen"]:
            return reward, discount, following[next_q.argmax()]
        tau = s["munchausen_temperature"]
        rewarding = self.online if s["munchausen_online"] else self.target
        now = (self.q(self.outputs(rewarding, t, fractions[1]))[open_now] / tau).softmax(dim=0)
        policy = (next_q / tau).softmax(dim=0)
        reward += s["munchausen_scale"] * max(tau * now[open_now.index(action)].log(), s["munchausen_floor"])
        return reward - discount * tau * (policy * policy.log()).sum(), discount, policy @ following

    def loss_and_error(self, env, t, action, fractions):
        reward, discount, following = self.bootstrap(env, t, action, fractions)
        taken = self.outputs(self.online, t, fractions[-1])[action]
        if self.s["iqn"] or self.s["fixed_quantiles"]:
            taus = [1 / 6, 3 / 6, 5 / 6] if self.s["fixed_quantiles"] else fractions[-1]
            pairs = [
                (tau, reward + discount * z - own) for tau, own in zip(taus, taken, strict=True) for z in following
            ]
            loss = sum(abs(tau - float(error < 0)) * huber(error) for tau, error in pairs) / len(following)
            return loss, sum(abs(error) for _, error in pairs) / len(pairs)
        if not self.categorical:
            error = reward + discount * following[0] - taken[0]
            return huber(error), abs(error)
        target, spacing = torch.zeros_like(self.atoms), self.atoms[1] - self.atoms[0]
        for atom, mass in zip(self.atoms, following, strict=True):
            position = ((reward + discount * atom).clamp(self.atoms[0], self.atoms[-1]) - self.atoms[0]) / spacing
            lower = min(int(position), len(target) - 2)
            target[lower] += mass * (lower + 1 - position)
            target[lower + 1] += mass * (position - lower)
        divergence = sum(m * (m / p).log() for m, p in zip(target, taken, strict=True) if m > 0)
        return divergence, divergence


@pytest.mark.parametrize(("name", "changes"), Q_CASES.values(), ids=Q_CASES)
def test_a_q_agents_update(name, changes):
    settings = Q_DEFAULTS | changes
    trainer = make(name, in_use(settings))
    agent, batches, fractions = trainer.agent, [], []
    shake(agent.target, seed=2)
    while not trainer.learning:
        trainer.iterate()
    masses = agent.replay.filled_rows()["mass"]
    priority = 1 + torch.arange(len(masses)) % 3 * float(settings["replay.prioritized"])
    agent.replay.update_priorities(masses.nonzero()[:, 0], priority[masses > 0])
    masses_before, unit = masses.clone(), masses[masses > 0].min()

    plain = PlainQ(settings, copy_of(agent.policy.body), copy_of(agent.target))
    agent.replay.sample = recording(agent.replay.sample, batches)
    agent.policy.value.fractions = recording(agent.policy.value.fractions, fractions)
    trainer.learn()

    (batch,) = batches
    samples = zip(batch.slot % 2, batch.obs.long().flatten().tolist(), batch.action, strict=True)
    drawn = [[None if each is None else each[row] for each in fractions] for row in range(12)]
    losses, errors = zip(*(plain.loss_and_error(*each, drawn[row]) for row, each in enumerate(samples)), strict=True)
    # Schaul et al. (2016). At step 40 of 80, beta is half way from 0.2 to 1.
    weights = (priority[batch.slot] ** 0.6) ** -0.6
    loss = (weights / weights.max() * torch.stack(losses)).mean()
    assert_took_adams_first_step(trainer, plain.online, loss, most=settings["optimizer.max_grad_norm"] or math.inf)

    assert len(batch.slot) == 12 and batch.discount.min() == 0 < batch.discount.max()
    if not settings["replay.prioritized"]:
        assert torch.equal(masses, masses_before)
        return
    assert weights.min() < weights.max()
    for slot, error in zip(batch.slot, errors, strict=True):
        # A slot that was drawn twice keeps one of its errors, which differ under IQN.
        if (batch.slot == slot).sum() == 1:
            assert masses[slot] / unit == pytest.approx(error.item() ** 0.6, rel=1e-3)

"""One whole update of each agent, against a plain version of its paper's equations.

The plain versions take one sample at a time, and share no code with the agents. They read their settings from the
tests' own tables, so a setting that is wired to the wrong place fails too.
"""

import math

import pytest
import torch

import rl
from tests.learning.helpers import ScriptedEnv

# Each env pays these and then ends. An observation is the count of steps taken.
REWARDS = [[0.5, -0.25, 1.5, 0.0, 0.75], [-1.0, 0.25, 0.5]]
RATE, EPSILON = 0.01, 0.003
COMMON = {
    "network.normalize_input": False,
    "network.vector_units": [],
    "network.hidden_units": 5,
    "network.shared_hidden": True,
    "network.layer_norm": False,
    "optimizer.learning_rate": RATE,
    "optimizer.rate_factor": {"start": 0.5, "end": 0.5},
    "optimizer.epsilon": EPSILON,
    "optimizer.max_grad_norm": None,
    "agent.discount": 0.8,
    "agent.reward_scale": 1.0,
}


def make(agent, settings, ending="terminated"):
    trainer = rl.make_trainer(ScriptedEnv(REWARDS, ending=ending), agent, settings)
    shake(trainer.policy, seed=1)
    return trainer


def shake(module, *, seed):
    random = torch.Generator().manual_seed(seed)
    for param in module.parameters():
        param.detach().copy_(0.4 * torch.randn(param.shape, generator=random))


def copy_of(body):
    return {name: param.detach().clone().requires_grad_() for name, param in body.named_parameters()}


def linear(weights, name, x):
    return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]


def features(weights, obs):
    return linear(weights, "encoder.hidden.0", torch.tensor([float(obs)])).relu()


def huber(error):
    return error**2 / 2 if abs(error) < 1 else abs(error) - 0.5


def assert_took_adams_first_step(trainer, weights, loss, *, most=math.inf):
    """Its averages are then the gradient and its square, once corrected for their bias."""
    gradients = torch.autograd.grad(loss, list(weights.values()))
    norm = math.sqrt(sum(gradient.square().sum() for gradient in gradients))
    logged = trainer.report().scalars
    assert (logged["train/loss"], logged["train/grad_norm"]) == pytest.approx((loss.item(), norm), rel=1e-4)
    assert norm > 0.01 and (most == math.inf or norm > most)
    for (name, before), gradient in zip(weights.items(), gradients, strict=True):
        param, gradient = trainer.policy.body.get_parameter(name), gradient * min(1, most / norm)
        torch.testing.assert_close(param.grad, gradient, rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(param, before - 0.5 * RATE * gradient / (gradient.abs() + EPSILON))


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
    **{f"rainbow without {key}": ("rainbow", RAINBOW | {key: False}) for key in SWITCHES},
    "rainbow with one step": ("rainbow", RAINBOW | {"agent.n_step": 1}),
    **{f"dqn with {key}": ("dqn", {key: True}) for key in ("agent.iqn", "agent.munchausen")},
    **{f"rainbow with {key}": ("rainbow", RAINBOW | {key: True}) for key in ("agent.iqn", "agent.munchausen")},
}


class PlainQ:
    """Mnih et al. (2015), Hessel et al. (2018), Dabney et al. (2018) and Vieillard et al. (2020), for one sample."""

    def __init__(self, settings, online, target):
        self.s, self.online, self.target = (
            {key.partition(".")[2]: each for key, each in settings.items()},
            online,
            target,
        )
        self.atoms = torch.linspace(self.s["value_min"], self.s["value_max"], self.s["atoms"])
        self.categorical = self.s["distributional"] and not self.s["iqn"]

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
        if not s["munchausen"]:
            return reward, discount, following[next_q.argmax()]
        tau = s["munchausen_temperature"]
        now = (self.q(self.outputs(self.target, t, fractions[1])) / tau).softmax(dim=0)
        policy = (next_q / tau).softmax(dim=0)
        reward += s["munchausen_scale"] * max(tau * now[action].log(), s["munchausen_floor"])
        return reward - discount * tau * (policy * policy.log()).sum(), discount, policy @ following

    def loss_and_error(self, env, t, action, fractions):
        reward, discount, following = self.bootstrap(env, t, action, fractions)
        taken = self.outputs(self.online, t, fractions[-1])[action]
        if self.s["iqn"]:
            pairs = [
                (tau, reward + discount * z - own)
                for tau, own in zip(fractions[-1], taken, strict=True)
                for z in following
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


def recording(function, results):
    def record(*arguments, **options):
        results.append(function(*arguments, **options))
        return results[-1]

    return record


@pytest.mark.parametrize(("name", "changes"), Q_CASES.values(), ids=Q_CASES)
def test_a_q_agents_update(name, changes):
    settings = Q_DEFAULTS | changes
    trainer = make(name, settings)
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


def steps_of(env, count):
    """Yield the observation, the reward and whether the episode ends."""
    for step in range(count):
        t = step % len(REWARDS[env])
        yield t, REWARDS[env][t], t + 1 == len(REWARDS[env])


A2C_DEFAULTS = COMMON | {
    "agent.warmup_steps": 0,
    "agent.rollout_steps": 7,
    "agent.gae_lambda": 0.7,
    "agent.value_weight": 0.3,
    "agent.entropy_weight": 0.2,
    "agent.normalize_advantages": False,
    "agent.vtrace": False,
}


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@pytest.mark.parametrize(
    "changes", [{}, {"agent.normalize_advantages": True}, {"agent.vtrace": True, "agent.gae_lambda": 1.0}], ids=str
)
def test_a2cs_update(changes, ending):
    """Mnih et al. (2016), Schulman et al. (2016) and Espeholt et al. (2018)."""
    settings = A2C_DEFAULTS | changes
    trainer, gamma, trace = make("a2c", settings, ending), 0.8, settings["agent.gae_lambda"]
    behaviour = copy_of(trainer.policy.body)
    trainer.collect()
    shake(trainer.policy, seed=2)
    weights = copy_of(trainer.policy.body)
    trainer.learn()

    def policy(each, obs):
        return linear(each, "actor.layers.0", features(each, obs)).softmax(dim=0)

    def value(obs):
        return linear(weights, "critic.layers.0", features(weights, obs))[0]

    rows, ratios = [], []
    for env in range(2):
        correction = 0.0
        for step, (t, reward, ends) in reversed(list(enumerate(steps_of(env, 7)))):
            action = trainer.agent.rollout.action[step, env]
            ratios.append((policy(weights, t)[action] / policy(behaviour, t)[action]).item())
            clipped = min(1, ratios[-1]) if settings["agent.vtrace"] else 1
            next_value = 0 if ends and ending == "terminated" else value(t + 1).item()
            error = reward + gamma * next_value - value(t).item()
            correction = clipped * (error + (0 if ends else gamma * trace * correction))
            rows.append((policy(weights, t), action, value(t), correction))
    advantages = torch.tensor([row[-1] for row in rows])
    if settings["agent.normalize_advantages"]:
        advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    loss = sum(
        -advantage * p[action].log() + 0.3 * (v.item() + correction - v) ** 2 + 0.2 * (p * p.log()).sum()
        for (p, action, v, correction), advantage in zip(rows, advantages, strict=True)
    )
    assert min(ratios) < 0.9 and max(ratios) > 1.1
    assert_took_adams_first_step(trainer, weights, loss / 14)


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_pqns_update(ending):
    """Gallici et al. (2024), with the returns of Peng and Williams (1996)."""
    own = {
        "agent.warmup_steps": 0,
        "agent.rollout_steps": 7,
        "agent.q_lambda": 0.6,
        "agent.epochs": 1,
        "agent.batches": 1,
    }
    trainer = make("pqn", COMMON | own, ending)
    weights = copy_of(trainer.policy.body)
    trainer.iterate()

    def q(obs):
        return linear(weights, "action_stream.layers.0", features(weights, obs))

    loss = 0
    for env in range(2):
        target = None
        for step, (t, reward, ends) in reversed(list(enumerate(steps_of(env, 7)))):
            best = 0 if ends and ending == "terminated" else q(t + 1).max().item()
            target = reward + 0.8 * (best if ends or target is None else 0.4 * best + 0.6 * target)
            loss += (q(t)[trainer.agent.rollout.action[step, env]] - target) ** 2 / 2
    assert_took_adams_first_step(trainer, weights, loss / 14)

"""One whole update of each agent that learns from rollouts, against a plain version of its paper's equations."""

import pytest
import torch

from tests.agents.plain import (
    COMMON,
    REWARDS,
    allowed,
    assert_took_adams_first_step,
    copy_of,
    features,
    linear,
    make,
    shake,
)


def steps_of(env, count):
    """Yield the observation, the reward and whether the episode ends."""
    for step in range(count):
        t = step % len(REWARDS[env])
        yield t, REWARDS[env][t], t + 1 == len(REWARDS[env])


MASKED = {"agent.action_masks": True}
LSTM = {"network.recurrent": "lstm", "network.recurrent_units": 3}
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
    "changes",
    [{}, {"agent.normalize_advantages": True}, {"agent.vtrace": True, "agent.gae_lambda": 1.0}, MASKED],
    ids=str,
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
        return linear(each, "actor.layers.0", features(each, obs))[allowed(obs, changes == MASKED)].softmax(dim=0)

    def value(obs):
        return linear(weights, "critic.layers.0", features(weights, obs))[0]

    rows, ratios = [], []
    for env in range(2):
        correction = 0.0
        for step, (t, reward, ends) in reversed(list(enumerate(steps_of(env, 7)))):
            action = allowed(t, changes == MASKED).index(trainer.agent.rollout.action[step, env])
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
    assert min(ratios) < 0.9 and (max(ratios) > 1.1 or changes == MASKED)
    assert_took_adams_first_step(trainer, weights, loss / 14)


def lstm(weights, x, state):
    """Hochreiter and Schmidhuber (1997), with the forget gate of Gers et al. (2000). Without one, `x` goes through."""
    if "encoder.memory.weight_ih" not in weights:
        return x, None
    hidden, cell = state or (torch.zeros(3), torch.zeros(3))
    own = {name.removeprefix("encoder.memory."): value for name, value in weights.items()}
    gates = own["weight_ih"] @ x + own["bias_ih"] + own["weight_hh"] @ hidden + own["bias_hh"]
    admit, keep, new, show = gates.chunk(4)
    cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
    hidden = show.sigmoid() * cell.tanh()
    return hidden, (hidden, cell)


def second_rollout(env, weights, behaviour):
    """Return, for each of steps 7 to 13, its facts and the features of its observation and of the one that follows.

    The state that it starts from is that which `behaviour` reached in the first rollout.
    """
    state, rows = None, []
    for step, (t, reward, ends) in enumerate(steps_of(env, 14)):
        own = weights if step >= 7 else {name: value.detach() for name, value in behaviour.items()}
        now, state = lstm(own, features(own, t), state)
        rows.append((t, reward, ends, now, lstm(own, features(own, t + 1), state)[0]))
        state = None if ends else state
    return rows[7:]


every_kind = pytest.mark.parametrize("changes", [{}, MASKED, LSTM], ids=["plain", "masked", "lstm"])
ONE_BATCH = COMMON | {"agent.warmup_steps": 14, "agent.rollout_steps": 7, "agent.epochs": 1, "agent.batches": 1}


@every_kind
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_pqns_update(ending, changes):
    """Gallici et al. (2024), with the returns of Peng and Williams (1996)."""
    trainer = make("pqn", ONE_BATCH | {"agent.q_lambda": 0.6} | changes, ending)
    weights = copy_of(trainer.policy.body)
    trainer.iterate()
    trainer.iterate()

    loss = 0
    for env in range(2):
        target = None
        for step, (t, reward, ends, now, then) in reversed(list(enumerate(second_rollout(env, weights, weights)))):
            q, next_q = (linear(weights, "action_stream.layers.0", x) for x in (now, then))
            best = 0 if ends and ending == "terminated" else next_q[allowed(t + 1, changes == MASKED)].max().item()
            target = reward + 0.8 * (best if ends or target is None else 0.4 * best + 0.6 * target)
            loss += (q[trainer.agent.rollout.action[step, env]] - target) ** 2 / 2
    assert_took_adams_first_step(trainer, weights, loss / 14)


PPO = ONE_BATCH | {
    "agent.gae_lambda": 0.7,
    "agent.clip_range": 0.05,
    "agent.value_clip": 0.02,
    "agent.value_weight": 0.3,
    "agent.entropy_weight": 0.2,
    "agent.normalize_advantages": True,
}


@every_kind
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_ppos_update(ending, changes):
    """Schulman et al. (2017), with the clipped value of OpenAI Baselines. The weights move after the advantages."""
    trainer = make("ppo", PPO | changes, ending)
    behaviour = copy_of(trainer.policy.body)
    trainer.iterate()
    trainer.collect()
    advantages = trainer.agent.advantages()
    trainer.agent.advantages = lambda: advantages
    shake(trainer.policy, seed=2)
    weights = copy_of(trainer.policy.body)
    trainer.learn()

    def policy(each, x, t):
        return linear(each, "actor.layers.0", x)[allowed(t, changes == MASKED)].softmax(dim=0)

    def value(each, x):
        return linear(each, "critic.layers.0", x)[0]

    rows = []
    for env in range(2):
        advantage = 0.0
        steps = zip(second_rollout(env, behaviour, behaviour), second_rollout(env, weights, behaviour), strict=True)
        for step, ((t, reward, ends, old, then), (*_, now, _)) in reversed(list(enumerate(steps))):
            action = allowed(t, changes == MASKED).index(trainer.agent.rollout.action[step, env])
            old_value, p = value(behaviour, old).item(), policy(weights, now, t)
            next_value = 0 if ends and ending == "terminated" else value(behaviour, then).item()
            advantage = reward + 0.8 * next_value - old_value + (0 if ends else 0.8 * 0.7 * advantage)
            rows.append(
                (p, p[action] / policy(behaviour, old, t)[action].item(), value(weights, now), old_value, advantage)
            )
    raw, loss = torch.tensor([row[-1] for row in rows]), 0
    for (p, ratio, v, old_value, advantage), scaled in zip(rows, (raw - raw.mean()) / raw.std(), strict=True):
        held = old_value + (v - old_value).clamp(-0.02, 0.02)
        loss += -min(ratio * scaled, ratio.clamp(0.95, 1.05) * scaled) + 0.2 * (p * p.log()).sum()
        loss += 0.3 * max((each - old_value - advantage) ** 2 for each in (v, held))
    assert any(abs(row[1] - 1) > 0.05 for row in rows) and any(abs(row[2] - row[3]) > 0.02 for row in rows)
    assert_took_adams_first_step(trainer, weights, loss / 14)

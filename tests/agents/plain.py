"""The parts of the plain versions of an update.

Those take one sample at a time, and share no code with the agents. They read their settings from the tests' own
tables, so a setting that is wired to the wrong place fails too.
"""

import math

import pytest
import torch

import rl
from tests.helpers import ScriptedEnv

# Each env pays these and then ends. An observation is the count of steps taken.
REWARDS = [[0.5, -0.25, 1.5, 0.0, 0.75], [-1.0, 0.25, 0.5]]
RATE, EPSILON = 0.01, 0.003
COMMON = {
    "network.normalize_input": False,
    "network.activation": "relu",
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


class MaskedScriptedEnv(ScriptedEnv):
    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset()
        return obs, {"action_mask": self._mask(obs)}

    def step(self, actions):
        step = super().step(actions)
        step.info.update(action_mask=self._mask(step.obs), final_action_mask=self._mask(step.info["final_obs"]))
        return step

    def _mask(self, obs):
        return torch.tensor([[action in allowed(t) for action in range(2)] for t in obs.long().flatten().tolist()])


def allowed(obs, masked=True):
    return {1: [0], 3: [1], 4: [0], 5: [0]}.get(obs, [0, 1]) if masked else [0, 1]


def make(agent, settings, ending="terminated"):
    env = (MaskedScriptedEnv if settings.get("agent.action_masks") else ScriptedEnv)(REWARDS, ending=ending)
    trainer = rl.make_trainer(env, agent, settings)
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


def recording(function, results):
    def record(*arguments, **options):
        results.append(function(*arguments, **options))
        return results[-1]

    return record

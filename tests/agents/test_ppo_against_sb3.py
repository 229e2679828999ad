"""PPO's updates against Stable-Baselines3's, from the same weights and rollout."""

import gymnasium
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

import rl
from envs.cartpole import CartPoleEnv

ENVS, STEPS = 4, 32


@pytest.mark.parametrize("epochs", [1, 4])
def test_the_loss_the_gradients_and_the_weights_are_the_same(epochs):
    """From the second epoch on, ratios leave 1 and are clipped."""
    agent = {"rollout_steps": STEPS, "epochs": epochs, "batches": 1, "clip_range": 0.02, "entropy_weight": 0.03}
    agent |= {"reward_scale": 1.0, "discount": 0.9, "gae_lambda": 0.8, "value_weight": 0.4}
    optimizer = {"learning_rate": 0.01, "rate_factor": {"start": 1, "end": 1}, "epsilon": 1e-5, "max_grad_norm": 0.5}
    settings = {"agent": agent, "optimizer": optimizer, "network": {"hidden_units": 16, "activation": "tanh"}}
    trainer = rl.make_trainer(CartPoleEnv(ENVS), "ppo", settings, tuned_for="cartpole")
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * ENVS),
        n_steps=STEPS,
        batch_size=ENVS * STEPS,
        n_epochs=epochs,
        clip_range=0.02,
        ent_coef=0.03,
        gamma=0.9,
        gae_lambda=0.8,
        vf_coef=0.4,
        learning_rate=0.01,
        max_grad_norm=0.5,
        policy_kwargs={"net_arch": [16]},
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    body, theirs = trainer.policy.body, model.policy
    ours = [*body.actor.parameters(), *body.critic.parameters()]
    layers = (theirs.mlp_extractor.policy_net, theirs.action_net, theirs.mlp_extractor.value_net, theirs.value_net)
    matched = [param for layer in layers for param in layer.parameters()]
    for own, other in zip(ours, matched, strict=True):
        other.detach().copy_(own.detach())

    trainer.collect()
    rollout, starts = trainer.agent.rollout, torch.ones(ENVS)
    with torch.no_grad():
        for obs, action, reward, ended in zip(rollout.obs, rollout.action, rollout.reward, rollout.reset, strict=True):
            value, log_prob, _ = theirs.evaluate_actions(obs, action)
            model.rollout_buffer.add(obs.numpy(), action.numpy(), reward.numpy(), starts.numpy(), value, log_prob)
            starts = ended
        model.rollout_buffer.compute_returns_and_advantage(theirs.predict_values(trainer.collector.obs), starts.numpy())
    model.train()
    logs, expected = trainer.agent.learn(), model.logger.name_to_value

    assert rollout.terminal.any() and (epochs == 1 or logs["clip_fraction"][-1] > 0.3)
    assert logs["loss"][-1].item() == pytest.approx(expected["train/loss"], rel=1e-5)
    assert logs["clip_fraction"].mean().item() == pytest.approx(expected["train/clip_fraction"])
    torch.testing.assert_close([each.grad for each in ours], [each.grad for each in matched], rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(ours, matched, rtol=1e-4, atol=1e-5)

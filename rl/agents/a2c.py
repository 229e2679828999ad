"""Synchronous advantage actor-critic (Mnih et al., 2016) with generalized advantage estimation."""

import torch
from torch import Tensor

from rl.agents.base import Agent, accelerate
from rl.collector import Collector
from rl.config import A2CConfig, Config
from rl.losses import actor_critic_losses
from rl.networks import ActorCritic, sample_actions
from rl.returns import generalized_advantages
from rl.rollout import Rollout
from rl.spaces import Spaces

_METRICS = ("train/loss", "train/value", "train/value_loss", "train/entropy", "train/grad_norm", "train/learning_rate")


class A2CAgent(Agent):
    network: ActorCritic

    def __init__(self, collector: Collector, config: Config, agent: A2CConfig) -> None:
        env, spaces = collector.env, Spaces.of(collector.env)
        super().__init__(collector, ActorCritic(config.network, spaces), config, _METRICS)
        self._config = agent
        self._outputs = accelerate(self.network.body, config.learner, env.device)
        self.vector_steps, self.warmup_steps = agent.rollout_steps, agent.warmup_steps
        self.rollout = Rollout(
            spaces,
            steps=agent.rollout_steps,
            num_envs=env.num_envs,
            truncation_gap=config.env.truncation_gap,
            device=env.device,
        )

    @torch.no_grad()
    def collect(self) -> None:
        for t in range(self.vector_steps):
            self.rollout.obs[t] = self.collector.obs
            logits, _ = self._outputs(self.network.scaler(self.collector.obs))
            self.rollout.add(t, self.collector.step(sample_actions(logits)))

    def learn(self) -> None:
        config = self._config
        logits, value = self._outputs(self.network.scaler(self.rollout.obs.flatten(0, 1)))
        advantage = self.advantages(value.detach().view_as(self.rollout.reward)).flatten()
        returns = advantage + value.detach()
        if config.normalize_advantages:
            advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        losses = actor_critic_losses(
            logits, value, action=self.rollout.action.flatten(), advantage=advantage, returns=returns
        )
        policy_loss, value_loss, entropy = (loss.mean() for loss in losses)
        loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
        grad_norm = self.updater.update(loss, step=self.collector.steps)
        self.metrics.add([loss, value.detach().mean(), value_loss, entropy, grad_norm, self.updater.rate])

    @torch.no_grad()
    def advantages(self, value: Tensor) -> Tensor:
        """Return the rollout's [T, N] advantages, given the values of its observations."""
        rollout = self.rollout
        _, bootstrap_value = self._outputs(self.network.scaler(rollout.bootstrap_obs.flatten(0, 1)))
        return generalized_advantages(
            rollout.reward,
            value=value,
            next_value=rollout.next_values(value, bootstrap_value.view(-1, value.shape[1])),
            discount=self._config.discount * ~rollout.terminal,
            trace=self._config.gae_lambda * ~rollout.reset,
        )

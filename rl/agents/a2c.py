"""Synchronous advantage actor-critic (Mnih et al., 2016) with generalized advantage estimation or V-trace."""

import torch
from torch import Tensor

from envs.observations import Obs, map_obs
from rl.agents.base import Agent, accelerate
from rl.config.sections import A2CConfig, Config
from rl.maths.losses import actor_critic_losses
from rl.maths.returns import generalized_advantages
from rl.networks.policies import ActorCritic, sample_actions
from rl.storage.rollout import Rollout
from rl.storage.spaces import Spaces
from rl.training.collector import Collector

_METRICS = ("train/loss", "train/value", "train/value_loss", "train/entropy", "train/grad_norm", "train/learning_rate")


class A2CAgent(Agent):
    network: ActorCritic

    def __init__(self, collector: Collector, config: Config, agent: A2CConfig) -> None:
        env, spaces = collector.env, Spaces.of(collector.env)
        super().__init__(collector, ActorCritic(config.network, spaces), config, _METRICS)
        self._config = agent
        self._outputs = accelerate(self.network.body, config.learner, env.device)
        self.vector_steps, self.warmup_steps = agent.rollout_steps, agent.warmup_steps
        self.rollout = Rollout(spaces, steps=agent.rollout_steps, num_envs=env.num_envs, truncation_gap=self._gap())

    def collect(self) -> None:
        for t in range(self.vector_steps):
            self._play(t)

    def learn(self) -> None:
        self._learn_from(self.rollout)

    @torch.no_grad()
    def advantages(self, rollout: Rollout, value: Tensor, ratio: Tensor | None = None) -> Tensor:
        """Return a rollout's [T, N] advantages, given the values of its observations."""
        _, bootstrap_value = self._evaluate(rollout.bootstrap_obs)
        return generalized_advantages(
            rollout.reward,
            value=value,
            next_value=rollout.next_values(value, bootstrap_value.view(-1, value.shape[1])),
            discount=self._config.discount * ~rollout.terminal,
            trace=self._config.gae_lambda * ~rollout.reset,
            ratio=ratio,
        )

    def _gap(self) -> int:
        return self.collector.env.truncation_gap

    @torch.no_grad()
    def _play(self, t: int | Tensor) -> None:
        self.rollout.observe(t, self.collector.obs)
        logits, _ = self._outputs(self.network.scaler(self.collector.obs))
        action = sample_actions(logits)
        if self._config.vtrace:
            self.rollout.log_prob[t] = _log_prob(logits, action)
        self.rollout.add(t, self.collector.step(action))

    def _learn_from(self, rollout: Rollout) -> None:
        config, action, valid, shape = (
            self._config,
            rollout.action.flatten(),
            rollout.valid.flatten(),
            rollout.valid.shape,
        )
        logits, value = self._evaluate(rollout.obs)
        ratio = (_log_prob(logits.detach(), action).view(shape) - rollout.log_prob).exp() if config.vtrace else None
        advantage = self.advantages(rollout, value.detach().view(shape), ratio).flatten()
        returns = advantage + value.detach()
        if config.normalize_advantages:
            advantage = self._standardized(advantage, valid)
        losses = actor_critic_losses(logits, value, action=action, advantage=advantage, returns=returns)
        policy_loss, value_loss, entropy = ((loss * valid).mean() for loss in losses)
        loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
        grad_norm = self.updater.update(loss, step=self.collector.steps)
        self.metrics.add([loss, value.detach().mean(), value_loss, entropy, grad_norm, self.updater.rate])

    def _evaluate(self, obs: Obs) -> tuple[Tensor, Tensor]:
        """[T, N] observations -> logits [T * N, A] and values [T * N]."""
        return self._outputs(self.network.scaler(map_obs(lambda x: x.flatten(0, 1), obs)))

    def _standardized(self, x: Tensor, valid: Tensor) -> Tensor:
        """Give the valid elements of all ranks together a mean of 0 and a deviation of 1."""
        ranks = self.collector.ranks
        total, count = ranks.sum(torch.stack([(x * valid).sum(), valid.sum()]))
        count = count.clamp(min=1)
        centred = x - total / count
        return centred / ((ranks.sum((centred.square() * valid).sum()) / count).sqrt() + 1e-8)


def _log_prob(logits: Tensor, action: Tensor) -> Tensor:
    return logits.log_softmax(dim=1).gather(1, action.unsqueeze(1)).squeeze(1)

"""PQN (Gallici et al., 2024): Q(lambda) on fresh rollouts, with no replay and no target network."""

import logging

import torch
from torch import Tensor

from envs.observations import Obs, map_obs
from rl.agents.base import Agent, accelerate
from rl.config.sections import Config, PQNConfig
from rl.errors import UserError
from rl.maths.returns import generalized_advantages
from rl.maths.schedules import linear_schedule
from rl.networks.policies import QNetwork, mix_in_random
from rl.storage.rollout import Rollout
from rl.storage.spaces import Spaces
from rl.training.collector import Collector

_METRICS = ("train/loss", "train/q_value", "train/grad_norm", "train/learning_rate", "train/epsilon")

_log = logging.getLogger(__name__)


class PQNAgent(Agent):
    network: QNetwork

    def __init__(self, collector: Collector, config: Config, agent: PQNConfig) -> None:
        env, spaces = collector.env, Spaces.of(collector.env)
        if (steps := agent.rollout_steps * env.num_envs) % agent.batches:
            raise UserError(
                f"agent.batches={agent.batches} must divide a rollout's {steps} steps, agent.rollout_steps an env."
            )
        if not config.network.layer_norm:
            _log.warning(
                "PQN relies on layer norm for stability, and this network has none. Set network.layer_norm=true."
            )
        super().__init__(collector, QNetwork(config.network, None, spaces), config, _METRICS)
        self._config, self._total_steps = agent, config.total_steps
        self._outputs = accelerate(self.network.body, config.learner, env.device)
        self.vector_steps, self.warmup_steps = agent.rollout_steps, agent.warmup_steps
        self.rollout = Rollout(
            spaces, steps=agent.rollout_steps, num_envs=env.num_envs, truncation_gap=env.truncation_gap
        )
        self._best_q = torch.zeros_like(self.rollout.reward)

    @torch.no_grad()
    def collect(self) -> None:
        for t in range(self.vector_steps):
            self.rollout.observe(t, self.collector.obs)
            self._best_q[t], greedy = self._q_values(self.collector.obs).max(dim=1)
            self.rollout.add(t, self.collector.step(mix_in_random(greedy, self._epsilon(), self.network.num_actions)))

    def learn(self) -> None:
        rollout, epsilon = self.rollout, self._epsilon()
        data = map_obs(lambda x: x.flatten(0, 1), (rollout.obs, rollout.action, rollout.valid, self.targets()))
        for _ in range(self._config.epochs):
            for rows in torch.rand_like(data[-1]).argsort().chunk(self._config.batches):
                obs, action, valid, target = map_obs(lambda x, rows=rows: x.index_select(0, rows), data)
                q = self._q_values(obs).gather(1, action.unsqueeze(1)).squeeze(1)
                loss = 0.5 * ((q - target).square() * valid).mean()
                grad_norm = self.updater.update(loss, step=self.collector.steps)
                self.metrics.add([loss, q.detach().mean(), grad_norm, self.updater.rate, epsilon])

    @torch.no_grad()
    def targets(self) -> Tensor:
        """Return the rollout's [T, N] returns of Peng and Williams (1996), by the network that played it."""
        rollout, value = self.rollout, self._best_q
        bootstrap = self._q_values(map_obs(lambda x: x.flatten(0, 1), rollout.bootstrap_obs)).amax(dim=1)
        return value + generalized_advantages(
            rollout.reward,
            value=value,
            next_value=rollout.next_values(value, bootstrap.view(-1, value.shape[1])),
            discount=self._config.discount * ~rollout.terminal,
            trace=self._config.q_lambda * ~rollout.reset,
        )

    def _q_values(self, obs: Obs) -> Tensor:
        return self._outputs(self.network.scaler(obs)).squeeze(2)

    def _epsilon(self) -> Tensor:
        return linear_schedule(self.collector.steps, self._config.epsilon, total_steps=self._total_steps)

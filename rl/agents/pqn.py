"""PQN (Gallici et al., 2024): Q(lambda) on fresh rollouts, with no replay and no target network."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from envs.observations import Obs, map_obs
from rl.agents.base import Agent
from rl.agents.context import Context
from rl.config.types import Count, Length, Probability, Schedule, Small
from rl.errors import UserError
from rl.maths.returns import q_lambda_returns
from rl.networks.policies import QNetwork, mix_in_random
from rl.storage.transition import Transition

_log = logging.getLogger(__name__)


class PQNAgent(Agent):
    @dataclass(frozen=True, kw_only=True)
    class Settings:
        discount: Probability
        rollout_steps: Length
        q_lambda: Probability
        epochs: Small
        batches: Small
        epsilon: Schedule
        warmup_steps: Count

    defaults = "pqn"
    policy: QNetwork

    def __init__(self, context: Context, **settings: Any) -> None:
        super().__init__(context)
        self.settings = own = PQNAgent.Settings(**settings)
        if (steps := own.rollout_steps * context.num_envs) % own.batches:
            raise UserError(
                f"agent.batches={own.batches} must divide a rollout's {steps} steps, agent.rollout_steps an env."
            )
        if not context.network.layer_norm:
            _log.warning(
                "PQN relies on layer norm for stability, and this network has none. Set network.layer_norm=true."
            )
        self.policy = QNetwork(context.network, context.spaces)
        self.updater = context.make_updater(self.policy)
        self.rollout = context.make_rollout(own.rollout_steps)
        self._outputs = context.accelerate(self.policy.body)
        self._actor = context.make_actor(self.policy.body)
        self.vector_steps = own.rollout_steps
        self.warmup_steps = own.warmup_steps

    def act(self, obs: Obs) -> Tensor:
        best_q, greedy = self._actor(self.policy.scaler(obs)).squeeze(2).max(dim=1)
        self.rollout.observe(obs, notes=best_q)
        epsilon = self.context.scheduled(self.settings.epsilon)
        return mix_in_random(greedy, epsilon, self.policy.num_actions, self.context.generator)

    def store(self, transition: Transition) -> None:
        self.rollout.add(transition)

    def learn(self) -> dict[str, Tensor]:
        rollout, updates = self.rollout, []
        data = map_obs(lambda x: x.flatten(0, 1), (rollout.obs, rollout.action, rollout.valid, self._targets()))
        for _ in range(self.settings.epochs):
            for rows in torch.rand_like(data[-1]).argsort().chunk(self.settings.batches):
                loss, logs = self.loss(*map_obs(lambda x, rows=rows: x.index_select(0, rows), data))
                updates.append({"loss": loss.detach(), **logs, "grad_norm": self.updater.update(loss)})
        stacked = {name: torch.stack([update[name] for update in updates]) for name in updates[0]}
        return stacked | {"learning_rate": self.updater.rate, "epsilon": self.context.scheduled(self.settings.epsilon)}

    def loss(self, obs: Obs, action: Tensor, valid: Tensor, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to descend on a batch, and what to log beside it."""
        q = self._q_values(obs).gather(1, action.unsqueeze(1)).squeeze(1)
        return 0.5 * ((q - target).square() * valid).mean(), {"q_value": q.detach()}

    @torch.no_grad()
    def _targets(self) -> Tensor:
        """Return the rollout's [T, N] returns, by the network that played it."""
        rollout, best_q = self.rollout, self.rollout.notes
        bootstrap = self._q_values(map_obs(lambda x: x.flatten(0, 1), rollout.bootstrap_obs)).amax(dim=1)
        return q_lambda_returns(
            rollout.reward,
            best_q=best_q,
            next_best_q=rollout.next_values(best_q, bootstrap.view(-1, best_q.shape[1])),
            discount=self.settings.discount * ~rollout.terminal,
            trace=self.settings.q_lambda * ~rollout.reset,
        )

    def _q_values(self, obs: Obs) -> Tensor:
        return self._outputs(self.policy.scaler(obs)).squeeze(2)

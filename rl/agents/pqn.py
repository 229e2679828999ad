"""PQN (Gallici et al., 2024): Q(lambda) on fresh rollouts, with no replay and no target network."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from envs.observations import Obs
from rl.agents.augmentation import Augmentation, AugmentationSettings
from rl.agents.base import Agent
from rl.agents.context import Context
from rl.agents.on_policy import descend_in_epochs, flat
from rl.config.types import Count, Length, Probability, Schedule, Small
from rl.maths.masks import mask_scores
from rl.maths.returns import q_lambda_returns
from rl.networks.acting import mix_in_random
from rl.networks.policies import QNetwork
from rl.storage.transition import RecurrentState, Transition

_log = logging.getLogger(__name__)


class PQNAgent(Agent):
    @dataclass(frozen=True, kw_only=True)
    class Settings(AugmentationSettings):
        discount: Probability
        rollout_steps: Length
        q_lambda: Probability
        epochs: Small
        batches: Small
        epsilon: Schedule
        warmup_steps: Count

    defaults = "pqn"
    can_be_recurrent = True
    policy: QNetwork

    def __init__(self, context: Context, **settings: Any) -> None:
        super().__init__(context)
        self.settings = own = PQNAgent.Settings(**settings)
        if not context.network.layer_norm:
            _log.warning(
                "PQN relies on layer norm for stability, and this network has none. Set network.layer_norm=true."
            )
        self.policy = QNetwork(context.network, context.spaces)
        self.updater = context.make_updater(self.policy)
        self.rollout = context.make_rollout(own.rollout_steps)
        self.rollout.require_equal_batches(own.batches)
        self._augment = Augmentation(own, context.spaces)
        self._outputs = context.accelerate(self.policy.body)
        self._actor = context.make_actor(self.policy.body)
        self.vector_steps = own.rollout_steps
        self.warmup_steps = own.warmup_steps

    def act(self, obs: Obs) -> Tensor:
        context, mask = self.context, self.context.action_mask
        q = self._actor(self.policy.scaler(obs), recall=context.recall).squeeze(2)
        best_q, greedy = mask_scores(q, mask).max(dim=1)
        self.rollout.observe(obs, notes=best_q)
        epsilon = context.scheduled(self.settings.epsilon)
        return mix_in_random(greedy, epsilon, self.policy.num_actions, context.generator, mask=mask)

    def store(self, transition: Transition) -> None:
        self.rollout.add(transition)

    def learn(self) -> dict[str, Tensor]:
        def loss(batch: tuple[Any, ...], recall: RecurrentState | None) -> tuple[Tensor, dict[str, Tensor]]:
            obs, action, valid, target = batch
            return self.loss(self._augment(obs), action, valid, target, recall=recall)

        rollout, own = self.rollout, self.settings
        data = (rollout.obs, rollout.action, rollout.valid, self._targets())
        logs = descend_in_epochs(
            loss, data, rollout=rollout, updater=self.updater, epochs=own.epochs, batches=own.batches
        )
        return logs | {"epsilon": self.context.scheduled(own.epsilon)}

    def loss(
        self, obs: Obs, action: Tensor, valid: Tensor, target: Tensor, *, recall: RecurrentState | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to descend on a batch, and what to log beside it."""
        q = self._q_values(obs, recall).gather(1, action.unsqueeze(1)).squeeze(1)
        return 0.5 * ((q - target).square() * valid).mean(), {"q_value": q.detach()}

    @torch.no_grad()
    def _targets(self) -> Tensor:
        """Return the rollout's [T, N] returns, by the network that played it."""
        rollout, best_q = self.rollout, self.rollout.notes
        following = self._q_values(flat(rollout.bootstrap_obs), rollout.bootstrap_recall)
        bootstrap = mask_scores(following, rollout.bootstrap_mask).amax(dim=1)
        return q_lambda_returns(
            rollout.reward,
            best_q=best_q,
            next_best_q=rollout.next_values(best_q, bootstrap.view(-1, best_q.shape[1])),
            discount=self.settings.discount * ~rollout.terminal,
            trace=self.settings.q_lambda * ~rollout.reset,
        )

    def _q_values(self, obs: Obs, recall: RecurrentState | None) -> Tensor:
        return self._outputs(self.policy.scaler(obs), recall=recall).squeeze(2)

"""Proximal policy optimization (Schulman et al., 2017), with the clipped objective."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from envs.observations import Obs
from rl.agents.base import Agent
from rl.agents.context import Context
from rl.agents.on_policy import descend_in_epochs, flat, log_prob, standardized
from rl.config.types import Count, Length, NonNegative, Positive, Probability, Small
from rl.errors import UserError
from rl.maths.losses import clipped_policy_loss, clipped_value_loss
from rl.maths.masks import mask_scores
from rl.maths.returns import generalized_advantages
from rl.networks.acting import sample_actions
from rl.networks.policies import ActorCritic
from rl.storage.transition import RecurrentState, Transition


class PPOBatch(NamedTuple):
    obs: Obs  # [B, ...].
    action: Tensor  # int64 [B].
    valid: Tensor  # bool [B].
    log_prob: Tensor  # [B], of the action when it was taken.
    value: Tensor  # [B], likewise.
    advantage: Tensor  # [B], not normalised.
    mask: Tensor | None  # bool [B, A].
    recall: RecurrentState | None = None


class PPOAgent(Agent):
    @dataclass(frozen=True, kw_only=True)
    class Settings:
        discount: Probability
        rollout_steps: Length
        gae_lambda: Probability
        epochs: Small
        batches: Small
        clip_range: Positive
        value_clip: Positive | None
        value_weight: NonNegative
        entropy_weight: NonNegative
        normalize_advantages: bool
        warmup_steps: Count

        def unused(self) -> dict[str, str]:
            return {}

    defaults = "ppo"
    can_be_recurrent = True
    policy: ActorCritic

    def __init__(self, context: Context, **settings: Any) -> None:
        super().__init__(context)
        self.settings = own = PPOAgent.Settings(**settings)
        batch_size = own.rollout_steps * context.num_envs // own.batches
        context.require_memory(batch_size * 5 * context.spaces.obs_bytes, f"agent.rollout_steps={own.rollout_steps}")
        self.rollout = context.make_rollout(own.rollout_steps, notes=("log_prob", "value"))
        self.rollout.require_equal_batches(own.batches)
        if own.normalize_advantages and batch_size * context.ranks.size == 1:
            raise UserError("A batch of one step cannot have its advantage normalised. Lower agent.batches.")
        self.policy = ActorCritic(context.network, context.spaces)
        self.updater = context.make_updater(self.policy)
        self._outputs = context.accelerate(self.policy.body)
        self._actor = context.make_actor(self.policy.body)
        self.vector_steps = own.rollout_steps
        self.warmup_steps = own.warmup_steps

    def act(self, obs: Obs) -> Tensor:
        logits, value = self._actor(self.policy.scaler(obs), self.context.recall)
        logits = mask_scores(logits, self.context.action_mask)
        action = sample_actions(logits, self.context.generator)
        self.rollout.observe(obs, notes={"log_prob": log_prob(logits, action), "value": value})
        return action

    def store(self, transition: Transition) -> None:
        self.rollout.add(transition)

    def learn(self) -> dict[str, Tensor]:
        def loss(batch: tuple[Any, ...], recall: RecurrentState | None) -> tuple[Tensor, dict[str, Tensor]]:
            return self.loss(PPOBatch(*batch)._replace(recall=recall))

        rollout, own, notes = self.rollout, self.settings, self.rollout.notes
        data = PPOBatch(
            rollout.obs,
            rollout.action,
            rollout.valid,
            notes["log_prob"],
            notes["value"],
            self._advantages(),
            rollout.mask,
        )
        return descend_in_epochs(
            loss, data, rollout=rollout, updater=self.updater, epochs=own.epochs, batches=own.batches
        )

    def loss(self, batch: PPOBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to descend on a batch, and what to log beside it."""
        own, advantage, returns = self.settings, batch.advantage, batch.advantage + batch.value
        logits, value = self._outputs(self.policy.scaler(batch.obs), batch.recall)
        log_probs = mask_scores(logits, batch.mask).log_softmax(dim=1)
        log_ratio = log_probs.gather(1, batch.action.unsqueeze(1)).squeeze(1) - batch.log_prob
        ratio = log_ratio.exp()
        if own.normalize_advantages:
            advantage = standardized(advantage, batch.valid, self.context.ranks, correction=1)
        terms = {
            "policy_loss": clipped_policy_loss(ratio, advantage=advantage, clip_range=own.clip_range),
            "value_loss": clipped_value_loss(value, old_value=batch.value, returns=returns, clip_range=own.value_clip),
            "entropy": -(log_probs.exp() * log_probs).sum(dim=1),
            "approx_kl": (ratio - 1 - log_ratio).detach(),
            "clip_fraction": ((ratio - 1).abs() > own.clip_range).float(),
            "value": value.detach(),
        }
        means = (torch.stack(list(terms.values())) * batch.valid).mean(dim=1)
        policy_loss, value_loss, entropy = means[:3]
        loss = policy_loss + own.value_weight * value_loss - own.entropy_weight * entropy
        return loss, dict(zip(terms, means.detach(), strict=True))

    @torch.no_grad()
    def _advantages(self) -> Tensor:
        rollout, value = self.rollout, self.rollout.notes["value"]
        _, bootstrap = self._outputs(self.policy.scaler(flat(rollout.bootstrap_obs)), rollout.bootstrap_recall)
        return generalized_advantages(
            rollout.reward,
            value=value,
            next_value=rollout.next_values(value, bootstrap.view(-1, value.shape[1])),
            discount=self.settings.discount * ~rollout.terminal,
            trace=self.settings.gae_lambda * ~rollout.reset,
        )

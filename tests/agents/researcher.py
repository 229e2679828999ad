"""Agents in the spirit of BBF and RND, written with public names alone."""

import copy
import dataclasses

import torch
from torch import nn

import rl


class Resetting(rl.QAgent):
    """Predicts its future features, anneals its horizon and discount, and resets its layers now and then."""

    def __init__(self, context, *, reset_period: int = 40, depth: int = 2, model_rate: float = 0.01, **rainbow):
        super().__init__(context, **rainbow)
        self.depth = depth
        self.updater.add(self.model, learning_rate=model_rate)
        self.last_reset = torch.zeros((), device=context.device)
        self.host_steps = range(reset_period, 10**6, reset_period)

    def build_networks(self):
        super().build_networks()
        width = self.policy.body.encoder.features
        self.model = nn.Linear(width + self.context.spaces.num_actions, width)

    def sample(self):
        progress = ((self.context.steps - self.last_reset) / 32).clamp(max=1)
        longest = self.settings.n_step
        return super().sample(n_step=longest - (longest - 1) * progress, discount=0.9 + 0.09 * progress)

    def loss(self, batch):
        usual = super().loss(batch)
        future = self.replay.sequences_at(batch.slot, self.depth)
        actions = torch.eye(self.context.spaces.num_actions, device=self.context.device)[future.action]
        latent, error = usual.features.flat, 0
        for action, obs, valid in zip(actions, self.augment(future.obs[1:]), future.valid, strict=True):
            latent = self.model(torch.cat([latent, action], dim=1))
            goal = self.target.encoder(self.policy.scaler(obs)).flat
            error = error + ((latent - goal).square().mean(dim=1) * valid).mean()
        return dataclasses.replace(usual, loss=usual.loss + error, logs={"prediction": error})

    def run_on_host(self, step):
        rl.reset_weights(self.policy.body.encoder, keep=0.5)
        rl.reset_weights(self.policy.body.action_stream)
        self.updater.reset()
        self.sync_targets()
        self.last_reset.copy_(self.context.steps)


class Novelty:
    """A helper that is no module, with networks and a torch optimizer of its own."""

    def __init__(self, inputs, device):
        self.predictor = nn.Linear(inputs, 4, device=device)
        self.fixed = copy.deepcopy(self.predictor).requires_grad_(False)
        self.fixed.reset_parameters()
        self.optimizer = torch.optim.Adam(self.predictor.parameters(), 0.01, fused=True, capturable=True)

    @torch.enable_grad()
    def bonus(self, obs):
        error = (self.predictor(obs) - self.fixed(obs)).square().mean(dim=-1)
        self.optimizer.zero_grad()
        error.mean().backward()
        self.optimizer.step()
        return error.detach()

    def state_dict(self):
        return {name: part.state_dict() for name, part in vars(self).items()}

    def load_state_dict(self, state):
        for name, part in vars(self).items():
            part.load_state_dict(state[name])


class Curious(rl.PPOAgent):
    """Adds a bonus for novelty to the advantage, and predicts it with a second head on the policy's features."""

    def __init__(self, context, **ppo):
        super().__init__(context, **ppo)
        self.novelty = Novelty(context.spaces.obs.shape[0], context.device)
        self.bonus_head = nn.Linear(self.policy.body.encoder.features, 1)
        self.bonus = torch.zeros_like(self.rollout.reward)

    def advantages(self):
        self.bonus.copy_(self.novelty.bonus(self.rollout.obs))
        return super().advantages()

    def loss(self, batch):
        bonus = self.bonus.flatten()[batch.rows]
        both = batch._replace(advantage=batch.advantage + bonus, returns=batch.advantage + batch.value)
        usual = super().loss(both)
        error = (self.bonus_head(usual.features.flat).squeeze(1) - bonus).square().mean()
        return usual.loss + error, usual.logs | {"bonus_error": error.detach()}

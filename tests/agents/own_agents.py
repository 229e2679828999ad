"""Agents as a user might write them, with none of our parts but `Policy`."""

import torch
from torch import nn

import rl


class Logits(rl.Policy):
    def __init__(self, context):
        super().__init__()
        self.layer = nn.Linear(context.spaces.obs.shape[0], context.spaces.num_actions)

    def forward(self, obs):
        return self.layer(obs)


class OwnOptimizer(rl.Agent):
    """One-step policy gradient, with a torch optimizer and tensors in a dict."""

    def __init__(self, context, *, rate: float = 0.1, betas: tuple[float, ...] = (0.9, 0.99), activation=nn.ReLU):
        super().__init__(context)
        self.policy = Logits(context).to(context.device)
        self.optimizer = torch.optim.Adam(self.policy.parameters(), rate, betas, fused=True, capturable=True)
        self.offsets = {"drawn": torch.rand(2, device=context.device)}
        self.rollout = context.make_rollout(2)
        self.vector_steps = 2

    def act(self, obs):
        self.rollout.observe(obs)
        return rl.sample_actions(self.policy(obs) + self.offsets["drawn"])

    def store(self, transition):
        self.rollout.add(transition)

    def learn(self):
        log_prob = self.policy(self.rollout.obs).log_softmax(dim=2).gather(2, self.rollout.action.unsqueeze(2))
        loss = -(log_prob.squeeze(2) * self.rollout.reward).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.offsets["drawn"].mul_(0.9)
        return {"loss": loss, "own/offset": self.offsets["drawn"]}

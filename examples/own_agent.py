"""A whole agent: Q-learning that bootstraps from the mellowmax of Asadi and Littman (2017) in place of the maximum.

python train.py agent=examples/own_agent.yaml env=cartpole
"""

import copy

import torch
from torch import Tensor, nn

import rl

EXPLORATION = rl.Schedule(start=1.0, end=0.05, steps=10_000)


class QFunction(rl.Policy):
    """Observations -> [B, A] Q-values. Evaluation takes the greatest."""

    def __init__(self, context: rl.Context) -> None:
        super().__init__()
        self.torso = rl.Torso(context.network, context.spaces)
        self.head = nn.Linear(self.torso.features, context.spaces.num_actions)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.torso(obs))


class MellowAgent(rl.Agent):
    # Each keyword argument is a setting: agent.omega=20.
    def __init__(
        self,
        context: rl.Context,
        *,
        omega: float = 100.0,
        discount: float = 0.99,
        n_step: int = 10,
        batch_size: int = 64,
        target_period: int = 25,
        epsilon: rl.Schedule = EXPLORATION,
    ) -> None:
        super().__init__(context)
        self.omega, self.epsilon, self.target_period = omega, epsilon, target_period
        self.batch_size = context.ranks.share(batch_size, "agent.batch_size")
        # The trainer saves and restores these four.
        self.policy = QFunction(context)
        self.target = copy.deepcopy(self.policy).requires_grad_(False)
        self.updater = context.make_updater(self.policy)
        self.replay = context.make_replay(discount=discount, n_step=n_step)

    def act(self, obs: Tensor) -> Tensor:
        context, mask = self.context, self.context.action_mask  # None, unless the env forbids some actions.
        greedy = rl.mask_scores(self.policy(obs), mask).argmax(dim=1)
        return rl.mix_in_random(greedy, context.scheduled(self.epsilon), context.spaces.num_actions, mask=mask)

    def store(self, transition: rl.Transition) -> None:
        self.replay.add(transition)

    def learn(self) -> dict[str, Tensor]:
        batch = self.replay.sample(self.batch_size)
        with torch.no_grad():
            next_q = self.target(batch.next_obs)
            softened, count = (rl.mask_scores(x, batch.next_mask) for x in (self.omega * next_q, 0 * next_q))
            mellowmax = (softened.logsumexp(dim=1) - count.logsumexp(dim=1)) / self.omega
        q = self.policy(batch.obs).gather(1, batch.action.unsqueeze(1)).squeeze(1)
        loss = nn.functional.huber_loss(q, batch.reward + batch.discount * mellowmax)
        self.updater.update(loss)
        # A Python `if` would have to read the count from the device.
        rl.copy_if(self.updater.count % self.target_period == 0, self.policy, to=self.target)
        return {"loss": loss, "q_value": q}

    def sync_targets(self) -> None:
        """Called by init_from, once it has loaded the policy."""
        self.target.load_state_dict(self.policy.state_dict())

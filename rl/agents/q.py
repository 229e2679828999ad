"""DQN (Mnih et al., 2015) with the six extensions of Rainbow (Hessel et al., 2018), each a switch.

IQN and Munchausen targets are switches too, and with them it is Beyond the Rainbow (Clark et al., 2024).
"""

import copy
import math
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor, nn

from rl.agents.base import Agent, accelerate
from rl.config.sections import Config, QConfig, ReplayConfig
from rl.maths.losses import munchausen_terms
from rl.maths.schedules import linear_schedule
from rl.networks.layers import Noise
from rl.networks.policies import QNetwork, mix_in_random
from rl.storage.replay import Batch, Replay
from rl.storage.spaces import Spaces
from rl.training.collector import Collector

_METRICS = ("train/loss", "train/q_value", "train/grad_norm", "train/learning_rate", "train/epsilon")


class QAgent(Agent):
    network: QNetwork
    replay: Replay

    def __init__(self, collector: Collector, config: Config, agent: QConfig, replay: ReplayConfig) -> None:
        env, ranks, spaces = collector.env, collector.ranks, Spaces.of(collector.env)
        super().__init__(collector, QNetwork(config.network, agent, spaces), config, _METRICS)
        self._config, self._replay_config, self._total_steps = agent, replay, config.total_steps
        self._batch_size = ranks.share(agent.batch_size, "agent.batch_size")
        self.target = copy.deepcopy(self.network.body).requires_grad_(False).eval()
        self._online_outputs = accelerate(self.network.body, config.learner, env.device)
        self._target_outputs = accelerate(self.target, config.learner, env.device)
        self.replay = Replay(
            spaces,
            capacity=replay.capacity // ranks.size,
            num_envs=env.num_envs,
            n_step=agent.n_step,
            discount=agent.discount,
            priority_exponent=replay.priority_exponent,
        )
        self.replay.begin(collector.obs)
        self.warmup_steps = max(replay.min_size, agent.n_step * collector.total_envs)
        # The shortest iteration that comes close to the configured ratio.
        per_vector_step = Fraction(agent.samples_per_insert) * collector.total_envs / agent.batch_size
        ratio = per_vector_step.limit_denominator(max(64, math.ceil(1 / per_vector_step)))
        self.updates_per_iteration, self.vector_steps = ratio.as_integer_ratio()

    @torch.no_grad()
    def collect(self) -> None:
        for _ in range(self.vector_steps):
            fractions = self._fractions(self.collector.env.num_envs)
            outputs = self._online_outputs(self.network.scaler(self.collector.obs), Noise.PER_ROW, fractions)
            greedy = self.network.value.expectation(outputs).argmax(dim=1)
            self.replay.add(self.collector.step(mix_in_random(greedy, self.epsilon(), self.network.num_actions)))

    def learn(self) -> None:
        steps, epsilon = self.collector.steps, self.epsilon()
        exponent = linear_schedule(steps, self._replay_config.importance_exponent, total_steps=self._total_steps)
        for _ in range(self.updates_per_iteration):
            batch = self.replay.sample(self._batch_size, importance_exponent=exponent)
            loss, error, q_value = self.loss(batch)
            grad_norm = self.updater.update(loss, step=steps)
            if self._replay_config.prioritized:
                self.replay.update_priorities(batch.slot, error)
            copy_if(self.updater.count % self._config.target_period_updates == 0, self.network.body, to=self.target)
            self.metrics.add([loss, q_value.mean(), grad_norm, self.updater.rate, epsilon])

    def epsilon(self) -> Tensor:
        """Return the share of actions that are random at the present step."""
        if self._config.noisy and not self._config.epsilon_with_noise:
            return torch.zeros((), device=self.collector.env.device)
        return linear_schedule(self.collector.steps, self._config.epsilon, total_steps=self._total_steps)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weighted mean loss, and for each sample its unweighted error and its Q-value."""
        config, value, scaler, size = self._config, self.network.value, self.network.scaler, len(batch.action)
        inputs, reward = scaler(batch.obs), batch.reward
        with torch.no_grad():
            next_inputs = (scaler(batch.next_obs), Noise.PER_BATCH, self._fractions(size))
            next_outputs = self._target_outputs(*next_inputs)
            # Double Q-learning (van Hasselt et al., 2016): one network chooses and the other values.
            next_q = value.expectation(self._online_outputs(*next_inputs) if config.double else next_outputs)
            if config.munchausen:
                bonus, log_policy = munchausen_terms(
                    value.expectation(self._target_outputs(inputs, Noise.PER_BATCH, self._fractions(size))),
                    next_q,
                    action=batch.action,
                    discount=batch.discount,
                    scale=config.munchausen_scale,
                    temperature=config.munchausen_temperature,
                    floor=config.munchausen_floor,
                )
                reward, following = reward + bonus, value.mix(next_outputs, log_policy)
            else:
                following = _select(next_outputs, next_q.argmax(dim=1))
        fractions = self._fractions(size)
        taken = _select(self._online_outputs(inputs, Noise.PER_BATCH, fractions), batch.action)
        losses, error = value.loss(
            taken, following=following, reward=reward, discount=batch.discount, fractions=fractions
        )
        return (batch.weight * losses).mean(), error, value.expectation(taken.detach())

    def _fractions(self, rows: int) -> Tensor | None:
        return self.network.value.fractions(rows, self.collector.env.device, random=True)

    def shared_tensors(self) -> list[Tensor]:
        return [*super().shared_tensors(), *self.target.state_dict().values()]

    def restart_episodes(self) -> None:
        self.replay.begin(self.collector.obs)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "target": self.target.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.target.load_state_dict(state["target"])


@torch.no_grad()
def copy_if(condition: Tensor, source: nn.Module, *, to: nn.Module) -> None:
    """Copy parameters and buffers if the bool scalar `condition` holds, without the host learning whether it does."""
    weight = condition.float()
    for old, new in zip([*to.parameters(), *to.buffers()], [*source.parameters(), *source.buffers()], strict=True):
        if old.dtype == weight.dtype:
            old.lerp_(new, weight)  # Exact at both ends, and faster than `where`.
        else:
            torch.where(condition, new, old, out=old)


def _select(outputs: Tensor, action: Tensor) -> Tensor:
    """[B, A, size], [B] -> [B, size]."""
    return outputs.gather(1, action.view(-1, 1, 1).expand(-1, 1, outputs.shape[2])).squeeze(1)

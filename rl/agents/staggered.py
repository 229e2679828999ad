"""A2C with the staggered batches of Dalton et al. (2020): many envs, and yet frequent updates."""

from typing import Any

import torch
from torch import Tensor

from envs.observations import map_obs
from rl.agents.a2c import A2CAgent
from rl.config.sections import A2CConfig, Config
from rl.errors import UserError
from rl.training.collector import Collector


class StaggeredA2CAgent(A2CAgent):
    """Groups of envs take turns to give their last rollout to an update, so each step is learned from once."""

    def __init__(self, collector: Collector, config: Config, agent: A2CConfig) -> None:
        env = collector.env
        if env.num_envs % agent.groups:
            raise UserError(f"agent.groups={agent.groups} must divide the {env.num_envs} envs. Change env.num_envs.")
        super().__init__(collector, config, agent)
        self.vector_steps = agent.rollout_steps // agent.groups
        self._times = torch.arange(agent.rollout_steps, device=env.device)  # The ring's rows, oldest first.
        self._envs = torch.arange(env.num_envs // agent.groups, device=env.device)  # The group whose turn is next.
        self.restart_episodes()

    def collect(self) -> None:
        for _ in range(self.vector_steps):
            self._play(self._times[:1])
            self._times.copy_(self._times.roll(-1))

    def learn(self) -> None:
        self._learn_from(self.rollout.part(self._times, self._envs))
        self._envs.add_(len(self._envs)).remainder_(self.collector.env.num_envs)

    def restart_episodes(self) -> None:
        self.rollout.valid.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "ring": self._ring()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        map_obs(Tensor.copy_, self._ring(), state["ring"])

    def _ring(self) -> dict[str, Any]:
        return {**self.rollout.tensors(), "times": self._times, "envs": self._envs}

    def _gap(self) -> int:
        # In a ring, steps can share a slot for their final observations only if all of them can.
        return self._config.rollout_steps if super()._gap() >= self._config.rollout_steps else 1

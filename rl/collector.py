"""The training envs, as an agent uses them."""

from typing import Any

import torch
from torch import Tensor

from envs.protocol import DeviceEnv
from rl.config import ObjectiveConfig
from rl.metrics import Means
from rl.transition import Transition, require_device


class Collector:
    """Steps the envs, counts steps, keeps whole-game raw scores, and gives the learner its own view of each step."""

    def __init__(self, env: DeviceEnv, objective: ObjectiveConfig, *, seed: int) -> None:
        self.env, self._objective = env, objective
        self.obs = env.reset(seed=seed)[0].clone()
        self.steps = torch.zeros((), dtype=torch.int64, device=env.device)
        self.episodes = Means(["episode/return", "episode/length"], env.device)
        self._return = torch.zeros(env.num_envs, dtype=torch.float64, device=env.device)
        self._length = torch.zeros_like(self._return)

    def step(self, action: Tensor) -> Transition:
        """Play `action` from `obs`, which is then overwritten with the next observation."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        require_device(self.obs.device, obs=obs, reward=reward, terminated=terminated, truncated=truncated)
        reset = terminated | truncated
        self.obs.copy_(obs)
        self.steps += self.env.num_envs
        self._return += reward
        self._length += 1
        self.episodes.add([(self._return * reset).sum(), (self._length * reset).sum()], reset.sum())
        self._return *= ~reset
        self._length *= ~reset
        # With no final observation there is nothing to bootstrap from, since `obs` belongs to the next episode.
        terminal = terminated if "final_obs" in info else reset
        if self._objective.terminal_on_life_loss and "life_lost" in info:
            terminal = terminal | info["life_lost"]
        reward = self._objective.reward_scale * (reward.clamp(-1, 1) if self._objective.clip_rewards else reward)
        return Transition(action, reward, terminal, reset, obs, info.get("final_obs", obs))

    def restart(self, *, seed: int) -> None:
        """Abandon the episodes under way."""
        self.obs.copy_(self.env.reset(seed=seed)[0])
        self._return.zero_()
        self._length.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {"env": self.env.state_dict(), **self._tensors()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["env"]:
            self.env.load_state_dict(state["env"])
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])

    def _tensors(self) -> dict[str, Tensor]:
        return {"obs": self.obs, "steps": self.steps, "return": self._return, "length": self._length}

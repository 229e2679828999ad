"""The training envs, as the trainer steps them."""

from typing import Any

import torch
from torch import Tensor

from envs.observations import map_obs
from envs.protocol import DeviceEnv
from rl.device.distributed import ALONE, Ranks
from rl.device.metrics import Means
from rl.errors import wrapping_env_errors
from rl.storage.transition import Transition, require_device


class Collector:
    """Steps the envs, counts steps, keeps whole-game raw scores, and gives the learner its own view of each step."""

    def __init__(
        self,
        env: DeviceEnv,
        *,
        seed: int,
        ranks: Ranks = ALONE,
        clip_rewards: bool = False,
        reward_scale: float = 1.0,
        terminal_on_life_loss: bool = False,
    ) -> None:
        self.env = env
        self._clip_rewards, self._reward_scale = clip_rewards, reward_scale
        self._terminal_on_life_loss = terminal_on_life_loss
        self.total_envs = env.num_envs * ranks.size
        with wrapping_env_errors():
            obs, _ = env.reset(seed=seed)
        require_device(env.device, obs=obs)
        self.obs = map_obs(torch.clone, obs)
        self.steps = torch.zeros((), dtype=torch.int64, device=env.device)  # Of all ranks.
        self.episodes = Means(["episode/return", "episode/length"], env.device)
        self._return = torch.zeros(env.num_envs, dtype=torch.float64, device=env.device)
        self._length = torch.zeros_like(self._return)
        self._env_failed = False

    def step(self, action: Tensor) -> Transition:
        """Play `action` from `obs`, which is then overwritten with the next observation."""
        with wrapping_env_errors():
            obs, reward, terminated, truncated, info = result = self.env.step(action)
        require_device(self.steps.device, obs=obs, reward=reward, terminated=terminated, truncated=truncated)
        step, ended = Transition.of(action, result), terminated | truncated
        map_obs(Tensor.copy_, self.obs, obs)
        self.steps += self.total_envs
        self._return += reward
        self._length += 1 if step.valid is None else step.valid
        self.episodes.add([(self._return * ended).sum(), (self._length * ended).sum()], ended.sum())
        self._return *= ~ended
        self._length *= ~ended
        if self._terminal_on_life_loss and "life_lost" in info:
            step = step._replace(terminal=step.terminal | info["life_lost"])
        reward = reward.clamp(-1, 1) if self._clip_rewards else reward
        return step._replace(reward=self._reward_scale * reward)

    def restart(self, *, seed: int) -> None:
        """Abandon the episodes under way."""
        with wrapping_env_errors():
            map_obs(Tensor.copy_, self.obs, self.env.reset(seed=seed)[0])
        self._return.zero_()
        self._length.zero_()

    def abandon_env(self, *, steps: int) -> None:
        """Go back to the count `steps`, and save no more of an env that has failed."""
        self.steps.fill_(steps)
        self._env_failed = True

    def state_dict(self) -> dict[str, Any]:
        return {"env": {} if self._env_failed else self.env.state_dict(), **self._tensors()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["env"]:
            self.env.load_state_dict(state["env"])
        for name, tensor in self._tensors().items():
            map_obs(Tensor.copy_, tensor, state[name])

    def _tensors(self) -> dict[str, Any]:
        return {"obs": self.obs, "steps": self.steps, "return": self._return, "length": self._length}

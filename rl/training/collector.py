"""The training envs, as the trainer steps them."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from envs.bridge._carrying import Learned, bridge_of, read_wrappers, write_wrappers
from envs.bridge.worker.layers import title_of
from envs.observations import map_obs
from envs.protocol import DeviceEnv, Step
from rl.device.distributed import ALONE, Ranks
from rl.errors import EnvError, wrapping_env_errors
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState, Transition, require_device
from rl.training.episodes import EpisodeStatistics
from rl.training.finite import FiniteCheck
from rl.training.masks import ActionMasks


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
        action_masks: bool = True,
        state_size: int = 0,
    ) -> None:
        self.env = env
        self._clip_rewards, self._reward_scale = clip_rewards, reward_scale
        self._terminal_on_life_loss = terminal_on_life_loss
        self.total_envs = env.num_envs * ranks.size
        self._title = title_of(env)
        with wrapping_env_errors(self._title):
            obs, info = env.reset(seed=seed)
            self.masks = ActionMasks.of(env, obs, info) if action_masks else None
        require_device(env.device, obs=obs)
        self.obs = map_obs(torch.clone, obs)
        self.spaces = Spaces.of(env)._replace(masked=self.masks is not None)
        # A recurrent network's state as it was when `obs` came, and as acting overwrites it.
        self._states = torch.zeros(2, env.num_envs, state_size, device=env.device)
        self.recall = RecurrentState(self._states[1]) if state_size else None
        self.steps = torch.zeros((), dtype=torch.int64, device=env.device)  # Of all ranks.
        self.statistics = EpisodeStatistics(env)
        self.has_lives = False
        self.needs_finite_obs = True
        self._finite = FiniteCheck(self._title, obs, env.device)
        self._finite.note(obs)
        self._learned: Learned = []
        self._env_failed = False
        if self.masks and not self.steps.is_meta:
            self.masks.require_actions()

    def step(self, action: Tensor) -> Transition:
        transition = self.play(action)
        self.count(1)
        return transition

    def count(self, vector_steps: int) -> None:
        self.steps += vector_steps * self.total_envs

    def play(self, action: Tensor) -> Transition:
        """Play `action` from `obs`, which is then overwritten with the next observation."""
        with wrapping_env_errors(self._title):
            obs, reward, terminated, truncated, info = result = self.env.step(action)
        require_device(self.steps.device, obs=obs, reward=reward, terminated=terminated, truncated=truncated)
        step = Transition.of(action, result)
        if self.masks:
            step = self._masked(step, self.masks, Step(*result))
        self._check(step)
        if self.recall:
            before, after = self._states.clone()
            step = step._replace(state=before, next_state=after)
            self._states.copy_(after.masked_fill(step.reset.unsqueeze(1), 0))
        map_obs(Tensor.copy_, self.obs, obs)
        self.statistics.add(Step(*result), step.reset)
        self.has_lives = "life_lost" in info
        if self._terminal_on_life_loss and self.has_lives:
            step = step._replace(terminal=step.terminal | info["life_lost"])
        reward = reward.clamp(-1, 1) if self._clip_rewards else reward
        return step._replace(reward=reward if self._reward_scale == 1 else self._reward_scale * reward)

    def require_finite(self, *, has_diverged: bool = False) -> None:
        """Raise `EnvError` if a value that is not finite has reached the agent. This waits for the device."""
        self._finite.require_rewards(torch.cat([self.statistics.tally.score, self.statistics.overall.totals]))
        if self.needs_finite_obs or has_diverged:
            self._finite.raise_if_noted()

    def learned_by_wrappers(self) -> Learned:
        """An env that has failed may not answer. Its last answer then stands."""
        with suppress(EnvError), wrapping_env_errors(self._title):
            self._learned = read_wrappers(self.env)
        return self._learned

    def env_record(self) -> dict[str, Any] | None:
        """Return what evaluation must know of a user's env, beside its settings."""
        if not bridge_of(self.env) and not self.masks:
            return None
        return {"spaces": self.spaces.outline, "wrappers": self.learned_by_wrappers(), "masked": self.spaces.masked}

    def restart(self, *, seed: int) -> None:
        """Abandon the episodes under way."""
        with wrapping_env_errors(self._title):
            obs, info = self.env.reset(seed=seed)
            if self.masks:
                self.masks.begin(obs, info)
        map_obs(Tensor.copy_, self.obs, obs)
        self._states.zero_()
        self.statistics.tally.clear()

    def abandon_iteration(self, *, steps: int) -> None:
        """Go back to the count `steps`, and save no more of the env: it has failed, or is ahead of the agent."""
        self.steps.fill_(steps)
        self._env_failed = True

    def state_dict(self) -> dict[str, Any]:
        env = {} if self._env_failed else self.env.state_dict()
        return {"env": env, "wrappers": self.learned_by_wrappers(), **self._tensors()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["env"]:
            self.env.load_state_dict(state["env"])
        self._learned = state["wrappers"]
        write_wrappers(self.env, self._learned, frozen=False)
        for name, tensor in self._tensors().items():
            map_obs(Tensor.copy_, tensor, state[name])

    def _masked(self, step: Transition, masks: ActionMasks, result: Step) -> Transition:
        with wrapping_env_errors(self._title):
            mask, following = masks.advance(step.action, result)
        is_dead_end = ~following.any(dim=1)
        step = step._replace(terminal=step.terminal | is_dead_end)
        return step._replace(mask=mask, next_mask=following | is_dead_end.unsqueeze(1))

    def _check(self, step: Transition) -> None:
        self._finite.note(step.next_obs)
        if self.env.capturable or self.steps.is_meta:
            return
        # The host waits for such an env anyway. Found now, the value spoils nothing, and the run can be saved.
        if step.final_obs is not step.next_obs:
            self._finite.note(step.final_obs)
        if self.needs_finite_obs:
            self._finite.raise_if_noted(forget=True)
        self._finite.require_rewards(step.reward)
        if self.masks:
            self.masks.require_actions()

    def _tensors(self) -> dict[str, Any]:
        return {
            "obs": self.obs,
            "steps": self.steps,
            "return": self.statistics.tally.score,
            "length": self.statistics.tally.length,
            **({"mask": self.masks.present} if self.masks else {}),
            **({"states": self._states} if self.recall else {}),
        }

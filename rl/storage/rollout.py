"""Preallocated storage for the last few steps of N envs."""

import copy
from typing import Self

import torch
from torch import Tensor

from envs.observations import Obs, map_obs, zeros
from rl.device.memory import require_memory
from rl.storage.spaces import Spaces
from rl.storage.transition import Transition, require_device


class Rollout:
    """[T, N] steps, and the observations that their returns bootstrap from.

    `truncation_gap` is a lower bound on the steps between two truncations of one env. That many steps share one slot
    for a final observation, which saves a forward pass per step. A gap of 1 is always right.
    """

    def __init__(self, spaces: Spaces, *, steps: int, num_envs: int, truncation_gap: int) -> None:
        self._gap, device = truncation_gap, spaces.device
        self._slot = torch.arange(steps, device=device) // truncation_gap
        slots = -(-steps // truncation_gap)
        require_memory(
            (steps + slots + 1) * num_envs * spaces.obs_bytes,
            device,
            what=f"agent.rollout_steps={steps} with env.num_envs={num_envs}",
            remedy="Lower one of them.",
        )
        self.obs = zeros(spaces.obs, steps, num_envs, device=device)
        # The final observations, then the observation after the last step.
        self.bootstrap_obs = zeros(spaces.obs, slots + 1, num_envs, device=device)
        self.action = torch.zeros(steps, num_envs, dtype=torch.int64, device=device)
        self.reward = torch.zeros(steps, num_envs, device=device)
        self.log_prob = torch.zeros_like(self.reward)  # Of each action when it was taken, for those who write it.
        self.terminal = torch.zeros(steps, num_envs, dtype=torch.bool, device=device)
        self.reset = torch.zeros_like(self.terminal)
        self.valid = torch.ones_like(self.terminal)

    def observe(self, t: int | Tensor, obs: Obs) -> None:
        """Store the observation from which step `t` is taken. A tensor `t`, [1], needs a gap of 1 or of all steps."""
        map_obs(lambda rows, new: rows.__setitem__(t, new), self.obs, obs)

    def add(self, t: int | Tensor, step: Transition) -> None:
        require_device(self.action.device, **step._asdict())
        self.action[t], self.reward[t] = step.action, step.reward
        self.terminal[t], self.reset[t] = step.terminal, step.reset
        self.valid[t] = torch.ones_like(step.reset) if step.valid is None else step.valid
        truncated = (step.reset & ~step.terminal).unsqueeze(1)

        def keep(slots: Tensor, final: Tensor, following: Tensor) -> None:
            if self._gap == 1:
                slots[t] = final
            else:
                slot = _as_words(slots[0 if isinstance(t, Tensor) else t // self._gap])
                torch.where(truncated, _as_words(final), slot, out=slot)
            if isinstance(t, Tensor) or t == len(self.action) - 1:
                slots[-1] = following

        map_obs(keep, self.bootstrap_obs, step.final_obs, step.next_obs)

    def part(self, times: Tensor, envs: Tensor) -> Self:
        """Return a copy of `envs` with all steps in the order `times`, for a rollout that is written as a ring."""
        part, slots = copy.copy(self), torch.arange(-(-len(times) // self._gap) + 1, device=times.device)
        slots = torch.cat([times, slots[-1:]]) if self._gap == 1 else slots
        for name, tree in self.tensors().items():
            rows = (slots if name == "bootstrap_obs" else times).unsqueeze(1)
            setattr(part, name, map_obs(lambda x, rows=rows: x[rows, envs], tree))
        return part

    def tensors(self) -> dict[str, Obs]:
        names = ("obs", "bootstrap_obs", "action", "reward", "log_prob", "terminal", "reset", "valid")
        return {name: getattr(self, name) for name in names}

    def next_values(self, value: Tensor, bootstrap_value: Tensor) -> Tensor:
        """Return the [T, N] value of what each step led to, given the values of `obs` and of `bootstrap_obs`."""
        following = torch.cat([value[1:], bootstrap_value[-1:]])
        return bootstrap_value[self._slot].where(self.reset & ~self.terminal, following)


def _as_words(obs: Tensor) -> Tensor:
    """View [N, ...] as [N, M], eight pixels to an element where they divide: `where` takes one element at a time."""
    rows = obs.reshape(len(obs), -1)
    return rows.contiguous().view(torch.int64) if rows.dtype == torch.uint8 and rows.shape[1] % 8 == 0 else rows

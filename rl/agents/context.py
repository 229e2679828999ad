"""What an agent is told of its run, and the parts that it can ask for."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rl.agents.updater import Updater
from rl.config.sections import LearnerConfig, NetworkConfig, OptimizerConfig, ReplayConfig
from rl.config.types import Schedule
from rl.device.distributed import Ranks
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.maths.schedules import exponential_schedule, linear_schedule
from rl.storage.replay import Replay
from rl.storage.rollout import Rollout, StaggeredRollout
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState


@dataclass(frozen=True, kw_only=True)
class Context:
    spaces: Spaces
    num_envs: int  # Of this rank.
    truncation_gap: int
    steps: Tensor  # int64 [], of all ranks so far.
    total_steps: int
    ranks: Ranks
    network: NetworkConfig
    optimizer: OptimizerConfig
    replay: ReplayConfig | None
    learner: LearnerConfig
    storage_device: torch.device  # `meta` when only the policy is wanted.
    accelerated: list[nn.Module] = field(default_factory=list)
    actors: list[tuple[nn.Module, nn.Module]] = field(default_factory=list)  # Each module, and its actor's copy.
    generator: torch.Generator | None = None  # What `act` must draw from. None is torch's global one.
    # For `act`, of the observation that it is given. The next step overwrites them.
    action_mask: Tensor | None = None  # bool [N, A], if the env has masks.
    recall: RecurrentState | None = None  # If the network is recurrent. The trainer clears and saves it.

    @property
    def device(self) -> torch.device:
        return self.spaces.device

    @property
    def total_envs(self) -> int:
        return self.num_envs * self.ranks.size

    def scheduled(self, schedule: Schedule) -> Tensor:
        """Return a schedule's present value, []."""
        duration = schedule.steps or self.total_steps
        shape = linear_schedule if schedule.shape == "linear" else exponential_schedule
        return shape(self.steps, start=schedule.start, end=schedule.end, duration=duration)

    def require_memory(self, needed: int, what: str) -> None:
        """Refuse at the start what an update would not find room for."""
        require_memory(needed, self.storage_device, what=f"An update with {what}", remedy="Lower that.")

    def make_updater(self, module: nn.Module) -> Updater:
        """Return what trains `module` with the `optimizer` settings."""
        parameters = list(module.to(self.device).parameters())
        return Updater(parameters, self.optimizer, lambda: self.scheduled(self.optimizer.rate_factor), self.ranks)

    def make_replay(self, *, discount: float, n_step: int = 1) -> Replay:
        """Return this rank's share of a replay with the `replay` settings."""
        if self.replay is None:
            raise UserError("replay=null is not valid: this agent learns from a replay.")
        return Replay(
            self.spaces._replace(device=self.storage_device),
            capacity=self.replay.capacity // self.ranks.size,
            num_envs=self.num_envs,
            n_step=n_step,
            discount=discount,
            priority_exponent=self.replay.priority_exponent,
        )

    def make_rollout(self, steps: int, *, groups: int = 1, notes: Sequence[str] = ()) -> Rollout:
        """Return room for so many steps of every env.

        groups: so many groups of envs take turns to give their steps to an update.
        notes: the names of the numbers that `observe` is given, if there are several.
        """
        spaces = self.spaces._replace(device=self.storage_device)
        shape: dict[str, Any] = {"steps": steps, "num_envs": self.num_envs, "truncation_gap": self.truncation_gap}
        shape |= {"notes": notes, "state_size": self.network.state_size}
        rollout = Rollout(spaces, **shape) if groups == 1 else StaggeredRollout(spaces, **shape, groups=groups)
        rollout.lags = self.learner.overlap
        return rollout

    def make_actor(self, module: nn.Module) -> Callable[..., Any]:
        """Return `module` as a function for `act`. With `learner.overlap`, it runs a copy that is an iteration old."""
        if not self.learner.overlap:
            return self.accelerate(module)
        self.actors.append((module, actor := copy.deepcopy(module.to(self.device)).requires_grad_(False)))
        return self.accelerate(actor)

    def accelerate(self, module: nn.Module) -> Callable[..., Any]:
        """Return `module` as a function, with the `learner` settings. Evaluation goes on using the plain module."""
        self.accelerated.append(module)
        wrapped: Any = torch.compile(module, dynamic=False) if self.learner.compile else module
        # Not the module itself, which would be saved as one more of the agent's parts.
        forward = wrapped.__call__
        if self.learner.bf16:
            # Autocast's cache of converted weights must not outlive a graph capture.
            forward = torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)(forward)
        return forward

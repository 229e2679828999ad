"""An agent's view of its run: spaces, counts, settings, and factories for its parts."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rl.agents.updater import Updater
from rl.config.sections import LearnerConfig, NetworkConfig, OptimizerConfig, ReplayConfig
from rl.config.types import Schedule
from rl.device.distributed import ALONE, Ranks
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.maths.schedules import exponential_schedule, linear_schedule
from rl.storage.replay import Replay
from rl.storage.rollout import Rollout, StaggeredRollout
from rl.storage.sequence_replay import SequenceReplay
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState


@dataclass(frozen=True, kw_only=True)
class Context:
    spaces: Spaces
    num_envs: int  # Of this rank.
    truncation_gap: int = 1
    steps: Tensor  # int64 [], of all ranks so far.
    total_steps: int
    is_offline: bool = False  # Whether it learns from a dataset. A step is then one update.
    ranks: Ranks = ALONE
    reward_scale: float | None = 1.0  # `agent.reward_scale`.
    _network: NetworkConfig
    _optimizer: OptimizerConfig
    _replay: ReplayConfig | None
    learner: LearnerConfig
    storage_device: torch.device  # `meta` when only the policy is wanted.
    used: set[str] = field(default_factory=set)  # The sections that the agent took. Settings in others are refused.
    updaters: list[Updater] = field(default_factory=list)
    actors: list[tuple[nn.Module, nn.Module]] = field(default_factory=list)  # Each module, and its actor's copy.
    generator: torch.Generator | None = None  # What `act` must draw from. None is torch's global one.
    # These belong to the observation that `act` is given. The next step overwrites them.
    action_mask: Tensor | None = None  # bool [N, A], if the env has masks.
    recall: RecurrentState | None = None  # If the network is recurrent. The trainer clears and saves it.

    @property
    def network(self) -> NetworkConfig:
        self.used.add("network")
        return self._network

    @property
    def optimizer(self) -> OptimizerConfig:
        self.used.add("optimizer")
        return self._optimizer

    @property
    def replay(self) -> ReplayConfig | None:
        self.used.add("replay")
        return self._replay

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
        """Refuse at the start if an update, which takes `needed` bytes, would not fit in memory."""
        require_memory(needed, self.storage_device, what=f"An update with {what}", remedy="Lower that.")

    def make_updater(self, module: nn.Module) -> Updater:
        """Return an `Updater` that trains `module` with the `optimizer` settings."""
        # Through a copy, or this and its updaters would form a cycle that keeps their memory until it is collected.
        rate_factor = partial(replace(self, updaters=[]).scheduled, self.optimizer.rate_factor)
        self.updaters.append(Updater(module.to(self.device), self.optimizer, rate_factor, self.ranks))
        return self.updaters[-1]

    def make_replay(self, *, discount: float, n_step: int = 1) -> Replay:
        """Return this rank's share of a replay with the `replay` settings."""
        return self._make_replay(Replay, discount=discount, n_step=n_step)

    def make_sequence_replay(self, *, discount: float, n_step: int = 1) -> SequenceReplay:
        """Return this rank's share of a replay for the recurrent network, with the `replay` settings."""
        if not (state_size := self._network.state_size):
            raise UserError("This agent learns from sequences with a recurrent state. Set network.recurrent=lstm.")
        replay = self._required_replay()
        period = replay.sequence_period or -(-replay.sequence_length // 2)
        shape = {"length": replay.sequence_length, "burn_in": replay.burn_in, "period": period}
        return self._make_replay(SequenceReplay, discount=discount, n_step=n_step, state_size=state_size, **shape)

    def make_rollout(self, steps: int, *, groups: int = 1, notes: Sequence[str] = ()) -> Rollout:
        """Return a rollout that holds `steps` steps of every env.

        groups: how many groups of envs take turns to give their steps to an update.
        notes: the names of the numbers that `observe` is given, if there are several.
        """
        spaces = self.spaces._replace(device=self.storage_device)
        shape: dict[str, Any] = {"steps": steps, "num_envs": self.num_envs, "truncation_gap": self.truncation_gap}
        shape |= {"notes": notes, "state_size": self._network.state_size}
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
        """Return `module` as a function, with the `learner` settings. Evaluation still uses the plain module."""
        self.used.add("learner")
        wrapped: Any = torch.compile(module, dynamic=False) if self.learner.compile else module
        # Not the module itself, which would be saved as one more of the agent's parts.
        return self.autocast(wrapped.__call__)

    def autocast(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` with `learner.bf16` alone."""
        if not self.learner.bf16:
            return function
        # Autocast's cache of converted weights must not outlive a graph capture.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)(function)

    def _make_replay(self, kind: type[Replay], **options: Any) -> Any:
        replay = self._required_replay()
        return kind(
            self.spaces._replace(device=self.storage_device),
            capacity=replay.capacity // self.ranks.size,
            num_envs=self.num_envs,
            priority_exponent=replay.priority_exponent,
            **options,
        )

    def _required_replay(self) -> ReplayConfig:
        if self.replay is None:
            raise UserError("replay=null is not valid: this agent learns from a replay.")
        return self.replay

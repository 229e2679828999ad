"""Statistics of the episodes that end in training, kept on the device."""

import torch

from envs._episode_returns import EpisodeReturns
from envs.protocol import UNSCORED, DeviceEnv, Step
from rl.device.distributed import Ranks
from rl.device.metrics import Means, drain
from rl.errors import UserError
from rl.training.source import Report

_TAGS = ("episode/return", "episode/length")


def require_scores(env: DeviceEnv) -> None:
    if reason := env.metadata.get(UNSCORED):
        raise UserError(reason)


class EpisodeStatistics:
    def __init__(self, env: DeviceEnv) -> None:
        require_scores(env)
        self.returns = EpisodeReturns(env.num_envs, env.device)
        self.overall = Means(_TAGS, env.device)
        self._successes = Means(["successes"], env.device)  # In each step that had `is_success`.
        self._has_successes = False
        self._by_task = torch.zeros(len(env.tasks), len(_TAGS) + 1, dtype=torch.float64, device=env.device)
        tasks = [
            Means([f"{tag}/{task}" for tag in _TAGS], env.device, totals=totals)
            for task, totals in zip(env.tasks, self._by_task, strict=True)
        ]
        self._groups = [self.overall, self._successes, *tasks]

    def add(self, step: Step, ended: torch.Tensor) -> None:
        finished = self.returns.add(step, ended)
        weights = finished.double()
        self.overall.totals.addmv_(self.returns.table, weights)
        if tasks := len(self._by_task):
            self._by_task += (self.returns.table * weights).unflatten(1, (tasks, -1)).sum(dim=2).T
        if "is_success" in step.info:
            self._successes.add([(step.info["is_success"] * finished).sum()])
        self.returns.clear(finished)

    def report(self, ranks: Ranks) -> Report:
        """Return the means since the last call, over all ranks. This waits for the device."""
        (scalars, games), (successes, steps), *tasks = drain(*self._groups, ranks=ranks)
        for means, _ in tasks:
            scalars |= means
        # Some envs mention `is_success` only when it is true.
        self._has_successes |= steps > 0
        if self._has_successes and games:
            scalars["episode/success_rate"] = round(successes.get("successes", 0) * steps) / games
        return Report(scalars, games)

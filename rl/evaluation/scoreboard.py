"""The games of an evaluation, kept on the device until it is over."""

import numpy as np
import torch
from torch import Tensor

from envs._episode_returns import EpisodeReturns
from envs.protocol import Step


class Scoreboard:
    """Each env plays a fixed share of the games: the first to finish anywhere would favour the short ones.

    A game that reaches `limit` steps is scored as it stands. Its env then waits until the game ends or all are reset.
    """

    def __init__(self, num_envs: int, device: torch.device, *, games: int, limit: int | None, tasks: int = 1) -> None:
        """games: of each task."""
        shares = [len(share) for share in np.array_split(range(games), num_envs // tasks)] * tasks
        self.limit, self.has_successes = limit, False
        self.tally = EpisodeReturns(num_envs, device)
        self._shares = torch.tensor(shares, device=device)
        self._played = torch.zeros_like(self._shares)
        self._waiting = torch.zeros(num_envs, dtype=torch.bool, device=device)
        self._never = torch.zeros_like(self._waiting)
        self._clock = torch.zeros(num_envs, dtype=torch.float64, device=device)
        # For each game, its score, the step of its end, and whether it was truncated, abandoned and a success.
        # Every step writes the game under way. A last row takes those beyond the share.
        self._games = torch.zeros(5, max(shares) + 1, num_envs, dtype=torch.float64, device=device)
        self.scores = self._games[0]

    def add(self, step: Step) -> None:
        finished = self.tally.add(step)
        self._clock += 1
        self.has_successes |= "is_success" in step.info
        success = step.info["is_success"] * finished if "is_success" in step.info else self._never
        truncated = step.truncated > step.info.get("game_over", step.terminated)
        abandoned = (self.tally.length >= self.limit) > finished if self.limit else self._never
        values = torch.stack([self.tally.score, self._clock, truncated | abandoned, abandoned, success])
        row = self._played.minimum(self._shares)
        self._games.scatter_(1, row.expand(len(values), 1, -1), values.unsqueeze(1))
        self._played += (finished | abandoned) > self._waiting
        self._waiting.copy_(abandoned)
        self.tally.clear(finished)

    def progress(self) -> tuple[bool, bool, bool]:
        """Wait for the device. Return whether all games are played, whether only a reset can go on, and whether the
        first env's first game is over."""
        done = self._played >= self._shares
        flags = torch.stack([done.all(), (done | self._waiting).all(), self._played[0] > 0]).tolist()
        return flags[0], flags[1], flags[2]

    def restart(self) -> None:
        """All envs have been reset."""
        self._waiting.zero_()
        self.tally.clear()

    def first_game_steps(self) -> int:
        """Of the first env, so far."""
        return int(self._games[1, 0, 0])

    def games(self) -> Tensor:
        """Return the env, score, truncation, abandonment and success of the games, [5, games], as they ended."""
        shares = self._shares.cpu()
        env, row = (torch.arange(self._games.shape[1]) < shares.unsqueeze(1)).nonzero().T
        score, end, *flags = self._games.cpu()[:, row, env]
        return torch.stack([env, score, *flags])[:, end.argsort(stable=True)]

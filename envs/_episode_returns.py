"""Sum the raw scores of whole games, from steps whose rewards and endings may have been changed for a learner."""

import torch
from torch import Tensor

from envs.protocol import Step


class EpisodeReturns:
    """The running score and length of the current game in each of N envs."""

    def __init__(self, num_envs: int, device: torch.device) -> None:
        # A last row of ones, so that one product with a mask sums the scores and lengths and counts the games.
        self.table = torch.zeros(3, num_envs, dtype=torch.float64, device=device)
        self.score, self.length, ones = self.table
        ones.fill_(1)

    def add(self, step: Step, ended: Tensor | None = None) -> Tensor:
        """Count a step, and return where it finished a game, bool [N]. Call `clear` on that before the next.

        ended: `terminated | truncated`, if the caller has it already.
        """
        _, reward, terminated, truncated, info = step
        self.score += info.get("raw_reward", reward)
        self.length += info.get("valid", 1)
        if (reported := info.get("reported_score")) is not None:
            self.score.copy_(self.score.where(reported.isnan(), reported))
        if ended is None or "game_over" in info or "valid" in info:
            return info.get("game_over", terminated) | truncated
        return ended

    def to(self, device: torch.device) -> "EpisodeReturns":
        moved = EpisodeReturns(len(self.score), device)
        moved.table.copy_(self.table)
        return moved

    def clear(self, where: Tensor | None = None) -> None:
        if where is None:
            self.table[:2].zero_()
        else:
            self.table[:2].masked_fill_(where, 0)

"""Multi-step returns."""

import torch
from torch import Tensor


def n_step_return(reward: Tensor, *, terminal: Tensor, acted: Tensor, discount: float) -> tuple[Tensor, Tensor, Tensor]:
    """Sum windows of n rows, stopping after a terminal or before a row with no action.

    reward, terminal, acted: [B, n]. The first row of each window has an action.
    Returns, each [B]: the discounted sum over the k steps taken; the bootstrap's discount, which is discount**k, or 0
    after a terminal; and k.
    """
    terminals_before = terminal.cumsum(dim=1) - terminal.long()
    taken = (terminals_before + (~acted).cumsum(dim=1)) == 0
    powers = discount ** torch.arange(reward.shape[1], device=reward.device)
    steps = taken.sum(dim=1)
    goes_on = ~(terminal & taken).any(dim=1)
    return (reward.where(taken, 0.0) * powers).sum(dim=1), discount**steps * goes_on, steps


def generalized_advantages(
    reward: Tensor, *, value: Tensor, next_value: Tensor, discount: Tensor, trace: Tensor, ratio: Tensor | None = None
) -> Tensor:
    """Return the [T, N] advantages of Schulman et al. (2016). Every argument is [T, N].

    next_value: of the observation that the step led to, which after a truncation is the final one.
    discount: gamma, or 0 after termination. Truncation does not zero it.
    trace: lambda, or 0 where the next row belongs to another episode.
    ratio: the action's probability now over that when it was taken. It makes this V-trace (Espeholt et al., 2018) with
        both clips at 1, where the value's correction and the policy's advantage are one and the same.
    """
    errors, decay = reward + discount * next_value - value, discount * trace
    if ratio is not None:
        errors, decay = errors * ratio.clamp(max=1.0), decay * ratio.clamp(max=1.0)
    advantages = [errors[-1]]
    for t in reversed(range(len(errors) - 1)):
        advantages.append(errors[t] + decay[t] * advantages[-1])
    return torch.stack(advantages[::-1])

"""What the agents that learn from rollouts share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from envs.observations import Obs, map_obs
from rl.agents.updater import Updater
from rl.device.distributed import Ranks
from rl.storage.rollout import Rollout
from rl.storage.transition import RecurrentState


def flat(tree: Obs) -> Obs:
    """[T, N, ...] -> [T * N, ...]. None stays."""
    return map_obs(lambda x: x if x is None else x.flatten(0, 1), tree)


def log_prob(logits: Tensor, action: Tensor) -> Tensor:
    return logits.log_softmax(dim=1).gather(1, action.unsqueeze(1)).squeeze(1)


def standardized(x: Tensor, valid: Tensor, ranks: Ranks, *, correction: int = 0) -> Tensor:
    """Give the valid elements of all ranks together a mean of 0 and a deviation of 1. `correction` is Bessel's."""
    total, count = ranks.sum(torch.stack([(x * valid).sum(), valid.sum()]))
    count = count.clamp(min=1)
    centred = x - total / count
    freedom = (count - correction).clamp(min=1) if correction else count
    return centred / ((ranks.sum((centred.square() * valid).sum()) / freedom).sqrt() + 1e-8)


def descend_in_epochs(
    loss: Callable[[Any, RecurrentState | None], tuple[Tensor, dict[str, Tensor]]],
    data: Obs,
    *,
    rollout: Rollout,
    updater: Updater,
    epochs: int,
    batches: int,
) -> dict[str, Tensor]:
    """Pass over `data`, a tree of the rollout's [T, N, ...] tensors, in shuffled batches. Returns the updates' logs."""
    updates, data = [], flat(data)
    for _ in range(epochs):
        for rows, recall in rollout.shuffled(batches):
            batch = map_obs(lambda x, rows=rows: x if x is None else x.index_select(0, rows), data)
            value, logs = loss(batch, recall)
            updates.append({"loss": value.detach(), **logs, "grad_norm": updater.update(value)})
    stacked = {name: torch.stack([update[name] for update in updates]) for name in updates[0]}
    return stacked | {"learning_rate": updater.rate}

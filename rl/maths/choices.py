"""Distributions over an action that is one choice, or several independent ones.

With `choices`, the sizes of several, scores [B, A] hold one choice's values after another's, and an action is [B, K].
Without, an action is [B].
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor


def per_choice(scores: Tensor, choices: Sequence[int]) -> list[Tensor]:
    """[B, A] -> a view [B, count, size] for each run of equally large choices, which one operator then covers."""
    shapes = [(len(list(run)), size) for size, run in groupby(choices)]
    parts = scores.split([count * size for count, size in shapes], dim=1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


def best_actions(scores: Tensor, choices: Sequence[int] = ()) -> Tensor:
    """Return the actions with the greatest [B, A] scores."""
    if not choices:
        return scores.argmax(dim=1)
    return torch.cat([part.argmax(dim=2) for part in per_choice(scores, choices)], dim=1)


def log_softmax(logits: Tensor, choices: Sequence[int] = ()) -> Tensor:
    """Return the [B, A] log probabilities within each choice."""
    if not choices:
        return logits.log_softmax(dim=1)
    return torch.cat([part.log_softmax(dim=2).flatten(1) for part in per_choice(logits, choices)], dim=1)


def score_of(scores: Tensor, action: Tensor, choices: Sequence[int] = ()) -> Tensor:
    """Return the [B] entries of [B, A] scores at `action`, summed over its choices, as log probabilities are."""
    if not choices:
        return scores.gather(1, action.unsqueeze(1)).squeeze(1)
    parts = per_choice(scores, choices)
    taken = action.unsqueeze(2).split([part.shape[1] for part in parts], dim=1)
    return torch.cat([part.gather(2, own) for part, own in zip(parts, taken, strict=True)], dim=1).sum(dim=(1, 2))

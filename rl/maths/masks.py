"""Action masks: bool [..., A], true where an action is allowed. None allows all."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rl.maths.choices import per_choice

# Too low for any softmax or maximum to choose. Unlike minus infinity, it gives 0 when multiplied by its probability.
_FORBIDDEN = -1e20


def mask_scores(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return Q-values or logits in which each forbidden action can never be chosen."""
    return scores if mask is None else scores.masked_fill(~mask, _FORBIDDEN)


def allows_any(mask: Tensor, choices: Sequence[int] = ()) -> Tensor:
    """Return which rows of a [B, A] mask allow an action: with `choices`, a value of each."""
    if not choices:
        return mask.any(dim=1)
    return torch.cat([part.any(dim=2) for part in per_choice(mask, choices)], dim=1).all(dim=1)

"""Action masks: bool [..., A], true where an action is allowed. None allows all."""

from torch import Tensor

# Too low for any softmax or maximum to choose. Unlike minus infinity, it gives 0 when multiplied by its probability.
_FORBIDDEN = -1e20


def mask_scores(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return Q-values or logits in which each forbidden action can never be chosen."""
    return scores if mask is None else scores.masked_fill(~mask, _FORBIDDEN)

"""Action masks: bool [..., A], true where an action is allowed. None allows all."""

from torch import Tensor

# No softmax or maximum can see it, and unlike minus infinity it gives 0 when multiplied by its probability.
_FORBIDDEN = -1e20


def mask_scores(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return Q-values or logits in which each forbidden action has no chance."""
    return scores if mask is None else scores.masked_fill(~mask, _FORBIDDEN)

"""Values that change with the step count."""

import torch
from torch import Tensor


def linear_schedule(step: Tensor, *, start: float, end: float, duration: int) -> Tensor:
    """Move from `start` to `end` over `duration` env steps, then hold. step: [] int64."""
    # A Python int for `step` would be frozen into the CUDA graph at capture.
    if start == end:
        return torch.full_like(step, start, dtype=torch.float32)
    progress = (step / duration).clamp_(max=1.0)
    return torch.rsub(progress, start, alpha=start - end)


def exponential_schedule(step: Tensor, *, start: float, end: float, duration: int) -> Tensor:
    """Move from `start` towards `end`. The gap shrinks by a factor of e in each `duration` env steps."""
    return torch.rsub((step / -duration).exp_(), end, alpha=end - start)

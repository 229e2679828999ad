"""Values that change with the step count."""

from torch import Tensor


def linear_schedule(step: Tensor, *, start: float, end: float, duration: int) -> Tensor:
    """Move from `start` to `end` over `duration` env steps, then hold. step: [] int64."""
    # A Python int for `step` would be frozen into the CUDA graph at capture.
    return start + (end - start) * (step / duration).clamp(max=1.0)

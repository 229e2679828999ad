"""Values that change with the step count."""

from torch import Tensor

from rl.config.sections import Schedule


def linear_schedule(step: Tensor, schedule: Schedule, *, total_steps: int) -> Tensor:
    """Move from the schedule's start to its end over its steps (by default the whole run), then hold. step: []."""
    # A Python int for `step` would be frozen into the CUDA graph at capture.
    progress = (step / (schedule.steps or total_steps)).clamp(max=1.0)
    return schedule.start + (schedule.end - schedule.start) * progress

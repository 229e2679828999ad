"""The contract that every env meets, and all that a learner may know of one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from envs.observations import Obs

__all__ = ["DeviceEnv", "Step"]

# Gymnasium's option of `reset`, which resets some envs of a batch and leaves the others as they are.
RESET_MASK = "reset_mask"
FIRST_RESET = f"The first reset must be of every env. Leave {RESET_MASK} out."
# An env whose scores would mean nothing gives the reason under this key of its `metadata`. No agent is trained in it.
UNSCORED = "unscored"


class Step(NamedTuple):
    """The result of one step of N envs. The tensors belong to the caller: no later step alters them."""

    # [N, ...], or dicts and tuples of such tensors. Where an episode has just ended, the first observation of the next.
    obs: Obs
    reward: Tensor  # float32 [N], unclipped.
    terminated: Tensor  # bool [N]. The episode is over and has no future value.
    truncated: Tensor  # bool [N]. A limit cut the episode short.
    # `final_obs`, shaped as `obs`: where `truncated`, what the step would have returned without the limit.
    # If an env leaves it out, nothing is bootstrapped past a truncation.
    # `life_lost`, bool [N], in envs that have lives.
    # `valid`, bool [N], in envs that take a step to reset. It is false on that step, which learners skip.
    # `is_success`, bool [N], where an episode ends, in envs that have a goal.
    # `action_mask`, bool [N, A], in envs that forbid actions: those allowed in `obs`. The `info` of `reset` has it too.
    # For `MultiDiscrete` actions it holds one choice's values after another's.
    # `final_action_mask`, likewise for `final_obs`. Where it is left out or allows nothing, nothing is bootstrapped.
    # A wrapper that changes rewards or endings keeps the env's own as `raw_reward` and `game_over`, for the scores.
    # `reported_score`, float64 [N], takes the place of a game's summed rewards where it is not NaN.
    # Any other key is the env's own. If `_key` is beside it, that is a bool [N] of the envs that gave it.
    info: dict[str, Any]


class DeviceEnv(VectorEnv, ABC):
    """A vector env with same-step autoreset, whose values are tensors of fixed shape on `device`.

    `step` neither reads from the device nor uploads to it, and updates its state in place, so a CUDA graph can hold it.
    """

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    device: torch.device
    # If set, axis 1 of an observation holds this many frames, newest last, and a new episode repeats its first frame.
    frame_stack: int | None = None
    # False if `step` works on the host, or waits for it. A CUDA graph then holds the learner alone.
    capturable: bool = True
    # A lower bound on the steps from one truncation of an env to its next. A higher one saves a learner some work.
    truncation_gap: int = 1
    # If the envs play several tasks, their names. Each has an equal block of the envs, and is scored apart.
    tasks: tuple[str, ...] = ()
    # The arguments that decide what the env is. A report averages runs of `rl.train` only if theirs are equal.
    made_with: dict[str, Any] = {}  # noqa: RUF012

    @abstractmethod
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Obs, dict[str, Any]]:
        """Start a new episode in every env. Ours also take `options={"reset_mask": mask}`, to reset only some."""

    @abstractmethod
    def step(self, actions: Tensor) -> Step:
        """Play `actions`, integers on `device` that count from 0: [N] if `Discrete`, and [N, K] if `MultiDiscrete`."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return a copy of all that decides the future, random state included, as tensors and plain values.

        An env that cannot be saved returns an empty dict, and is reset when a run resumes.
        """

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a `state_dict` made on any device. It is copied in place."""

    def expect_steps(self, steps: int | None) -> None:
        """Do now whatever one-off work pays over so many steps. None: a CUDA graph will hold `step` as it then is."""

    def raise_if_faulted(self) -> None:
        """Raise any error that a step could only flag on the device. This waits for the device: call it with logs."""


def envs_to_reset(options: Mapping[str, Any] | None, count: int, device: torch.device | str) -> Tensor:
    """Return which envs a `reset` is for, bool [N]. Call it first: Gymnasium's vector envs pop the mask."""
    if not options or RESET_MASK not in options:
        return torch.ones(count, dtype=torch.bool, device=device)
    mask = options[RESET_MASK]
    if isinstance(mask, np.ndarray | list | tuple) and np.asarray(mask).dtype == bool:
        mask = torch.from_numpy(np.array(mask))
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != (count,):
        raise ValueError(f"{RESET_MASK} must be {count} bools, one for each env, not {mask!r}.")
    return mask.to(device).contiguous()


def other_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (options or {}).items() if name != RESET_MASK}

"""Collect a bridged env's action masks as `info["action_mask"]`, in the form of the bridge's actions."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import MultiBinary
from torch import Tensor

from envs.actions import Choices
from envs.bridge._arrays import HOST_VALUES, Column, as_tensor
from envs.bridge.worker.masks import as_rows, joined

_REMEDY = "Fix it, or set agent.action_masks=false."


class MaskColumn:
    """Collects action masks as a `Column` does other results. A row that is not put allows nothing.

    With several choices in an action, the mask has the values of one choice after another's, as in Stable-Baselines3.
    is_separate: whether the result does too. Otherwise it has each combination.
    """

    def __init__(self, choices: Choices, num_envs: int, device: torch.device, *, is_separate: bool) -> None:
        self._choices, self._width, self._is_separate = choices, sum(choices.sizes), is_separate
        self._column = Column("action_mask", MultiBinary(self._width), num_envs, device)

    def put(self, rows: int | slice, mask: Any) -> None:
        if mask is None:
            return
        if isinstance(rows, slice) and (isinstance(mask, list) or getattr(mask, "dtype", None) == np.dtype(object)):
            for row, one in enumerate(mask):
                self.put(row, one)
            return
        mask = joined(mask, self._choices.space)
        array: Any = np.asarray(mask) if isinstance(mask, HOST_VALUES) else as_tensor(mask, "action_mask")
        is_batch = isinstance(rows, slice)
        if (fitted := as_rows(array if is_batch else array[None], self._width)) is None:
            shape = list(array.shape[is_batch:])
            raise ValueError(f"action_mask has shape {shape}, and the action space needs [{self._width}]. {_REMEDY}")
        allowed = fitted != 0
        if (allowed != fitted).any():
            raise ValueError(f"action_mask must hold 1 for an allowed action and 0 for a forbidden one. {_REMEDY}")
        self._column.put(rows, allowed if is_batch else allowed[0])

    def take(self) -> Tensor:
        mask = self._column.take().bool()
        return mask if self._is_separate else self._choices.joint_mask(mask)

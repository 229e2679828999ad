"""Collect a bridged env's action masks as `info["action_mask"]`, with a column for each action of the agent."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete, Space
from torch import Tensor

from envs.bridge._arrays import HOST_VALUES, Column, as_tensor
from envs.bridge.worker.masks import as_rows

_REMEDY = "Fix it, or set agent.action_masks=false."


class MaskColumn:
    """Collects action masks as a `Column` does other results. A row that is not put allows nothing.

    With several choices in an action, the mask has the values of one choice after another's, as in Stable-Baselines3.
    """

    def __init__(self, actions: Space[Any], num_envs: int, device: torch.device) -> None:
        self._values = None  # [A, choices]: where each action's values are in the env's mask.
        if isinstance(actions, Discrete):
            self._width = int(actions.n)
        else:
            sizes = (actions.nvec if isinstance(actions, MultiDiscrete) else np.full(actions.shape or (), 2)).ravel()
            self._width = int(sizes.sum())
            self._values = torch.tensor(np.array(list(np.ndindex(*sizes))) + sizes.cumsum() - sizes, device=device)
        self._column = Column("action_mask", MultiBinary(self._width), num_envs, device)

    def put(self, rows: int | slice, mask: Any) -> None:
        if mask is None:
            return
        if isinstance(rows, slice) and (isinstance(mask, list) or getattr(mask, "dtype", None) == np.dtype(object)):
            for row, one in enumerate(mask):
                self.put(row, one)
            return
        if isinstance(mask, tuple) and np.ndim(mask[0]):  # As Gymnasium samples a `MultiDiscrete`.
            mask = np.concatenate(mask, axis=-1)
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
        return mask if self._values is None else mask[:, self._values].all(dim=2)

"""Track a `DeviceEnv`'s action masks, on its device."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from envs.bridge._carrying import bridge_of
from envs.bridge.worker.layers import title_of
from envs.bridge.worker.masks import FINAL_KEY, as_rows, mask_among, mask_method
from envs.observations import Obs
from envs.protocol import Step
from rl.errors import EnvError


class ActionMasks:
    """`present`, bool [N, A], holds the current masks. An empty row is recorded as an error, and allows all."""

    def __init__(self, env: Any) -> None:
        self._method, self._title = mask_method(env), title_of(env)
        shape, device = (env.num_envs, int(env.single_action_space.n)), getattr(env, "device", "cpu")
        self.present = torch.ones(shape, dtype=torch.bool, device=device)
        self._was_empty = torch.zeros(env.num_envs, dtype=torch.bool, device=device)
        self._was_broken = torch.zeros_like(self._was_empty)

    @classmethod
    def of(cls, env: Any, obs: Obs, info: Mapping[str, Any]) -> Self | None:
        """Return the masks of an env that has just been reset, or None if it has none."""
        bridge = bridge_of(env)
        if (mask_among(info, obs) is None and not mask_method(env)) or (bridge and not bridge.reads_masks):
            return None
        masks = cls(env)
        masks.begin(obs, info)
        return masks

    def begin(self, obs: Obs, info: Mapping[str, Any]) -> None:
        self._take(obs, info, is_ignored=None)

    def advance(self, action: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """Return the masks that `action` was chosen under, and those of the observations that it led to.

        A row of the second is empty if the episode has ended and its last mask is not known.
        """
        before, ended = self.present.clone(), step.terminated | step.truncated
        self._was_broken |= ~before.gather(1, action.long().unsqueeze(1)).squeeze(1)
        # An env that takes a step to reset ignores that step's action.
        self._take(step.obs, step.info, is_ignored=ended if "valid" in step.info else None)
        final = step.info.get(FINAL_KEY, mask_among(step.info.get("final_obs")))
        ended = ended.unsqueeze(1)
        return before, self.present & ~ended if final is None else self._fitted(final).where(ended, self.present)

    def require_actions(self) -> None:
        """Raise if a mask allowed no action. This waits for the device, as `were_broken` does."""
        if rows := self._was_empty.nonzero().flatten().tolist():
            self._was_empty.zero_()
            raise EnvError(
                f"The action mask of {self._title} allowed no action, or was left out, in env {rows[0]}. "
                "Until its episode ends, an env must always allow one"
            )

    def were_broken(self) -> bool:
        return bool(self._was_broken.any())

    def _take(self, obs: Obs, info: Mapping[str, Any], *, is_ignored: Tensor | None) -> None:
        found = mask_among(info, obs)
        mask = self._fitted(self._method() if found is None and self._method else found)
        is_empty = ~mask.any(dim=1)
        self._was_empty |= is_empty if is_ignored is None else is_empty & ~is_ignored
        torch.logical_or(mask, is_empty.unsqueeze(1), out=self.present)

    def _fitted(self, mask: Any) -> Tensor:
        present = self.present
        is_placed = isinstance(mask, Tensor) and mask.device == present.device
        rows = as_rows(mask, present.shape[1]) if is_placed else None
        if rows is None or rows.shape != present.shape:
            found = f"{list(mask.shape)} on {mask.device}" if isinstance(mask, Tensor) else type(mask).__name__
            raise EnvError(
                f"The action mask of {self._title} is {found}, and must be a tensor {list(present.shape)} on "
                f"{present.device}. To do without it, set agent.action_masks=false"
            )
        return rows.bool()

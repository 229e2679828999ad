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
from rl.errors import EnvError, UserError
from rl.maths.choices import score_of
from rl.maths.masks import allows_any
from rl.storage.spaces import Spaces


class ActionMasks:
    """`present`, bool [N, A], holds the current masks. An empty row is recorded as an error, and allows all.

    spaces: those of the agent, in whose form the masks and the actions are.
    """

    def __init__(self, env: Any, spaces: Spaces) -> None:
        self._method, self._title, self._spaces = mask_method(env), title_of(env), spaces
        shape, device = (env.num_envs, spaces.num_actions), spaces.device
        self.present = torch.ones(shape, dtype=torch.bool, device=device)
        self._was_empty = torch.zeros(env.num_envs, dtype=torch.bool, device=device)
        self._was_broken = torch.zeros_like(self._was_empty)

    @classmethod
    def of(cls, env: Any, obs: Obs, info: Mapping[str, Any], spaces: Spaces | None = None) -> Self | None:
        """Return the masks of an env that has just been reset, or None if it has none."""
        bridge = bridge_of(env)
        if (mask_among(info, obs) is None and not mask_method(env)) or (bridge and not bridge.reads_masks):
            return None
        masks = cls(env, spaces or Spaces.of(env))
        masks.begin(obs, info)
        return masks

    def begin(self, obs: Obs, info: Mapping[str, Any]) -> None:
        self._take(obs, info, is_ignored=None)

    def advance(self, action: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """Return the masks that `action` was chosen under, and those of the observations that it led to.

        A row of the second is empty if the episode has ended and its last mask is not known.
        """
        before, ended = self.present.clone(), step.terminated | step.truncated
        self._was_broken |= score_of(~before, action.long(), self._spaces.choices).bool()
        # An env that takes a step to reset ignores that step's action.
        self._take(step.obs, step.info, is_ignored=ended if "valid" in step.info else None)
        final = step.info.get(FINAL_KEY, mask_among(step.info.get("final_obs")))
        ended = ended.unsqueeze(1)
        return before, self.present & ~ended if final is None else self._fitted(final).where(ended, self.present)

    def require_actions(self) -> None:
        """Raise if a mask allowed no action, or the agent chose one that was forbidden. This waits for the device."""
        if rows := self._was_empty.nonzero().flatten().tolist():
            self._was_empty.zero_()
            raise EnvError(
                f"The action mask of {self._title} allowed no action, or was left out, in env {rows[0]}. "
                "Until its episode ends, an env must always allow one"
            )
        if self._was_broken.any():
            raise UserError(
                f"The agent chose an action that {self._title} forbids. Make its act respect context.action_mask, as "
                "rl.mask_scores and rl.mix_in_random do, or train without masks: agent.action_masks=false."
            )

    def _take(self, obs: Obs, info: Mapping[str, Any], *, is_ignored: Tensor | None) -> None:
        found = mask_among(info, obs)
        mask = self._fitted(self._method() if found is None and self._method else found)
        is_empty = ~mask.any(dim=1)
        self._was_empty |= is_empty if is_ignored is None else is_empty & ~is_ignored
        torch.logical_or(mask, is_empty.unsqueeze(1), out=self.present)

    def _fitted(self, mask: Any) -> Tensor:
        present, spaces = self.present, self._spaces
        shape = [len(present), spaces.mask_width(is_separate=spaces.env_takes_choices)]
        is_placed = isinstance(mask, Tensor) and mask.device == present.device
        rows = as_rows(mask, shape[1]) if is_placed else None
        if rows is None or list(rows.shape) != shape:
            found = f"{list(mask.shape)} on {mask.device}" if isinstance(mask, Tensor) else type(mask).__name__
            raise EnvError(
                f"The action mask of {self._title} is {found}, and must be a tensor {shape} on "
                f"{present.device}. To do without it, set agent.action_masks=false"
            )
        rows = spaces.mask_for_agent(rows, is_separate=spaces.env_takes_choices)
        return rows & allows_any(rows, spaces.choices).unsqueeze(1) if spaces.choices else rows

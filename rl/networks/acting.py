"""Turn a network's scores into actions."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from envs.bridge.worker.masks import as_rows, joined, mask_among
from envs.observations import Obs, leaves
from rl.errors import UserError
from rl.maths.choices import best_actions
from rl.maths.masks import allows_any, mask_scores
from rl.networks.layers import LSTMCore
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState


class Policy(nn.Module):
    """A network whose `forward` maps a batch of raw observations to [B, A] scores, such as Q-values or logits.

    If it is recurrent, `forward` takes a `RecurrentState` too.
    """

    _spaces: Spaces | None = None  # Those that it was trained in.
    _carried: Tensor | None = None  # The recurrent state of the envs that `act` plays.
    _was_reset = False

    @torch.no_grad()
    def act(
        self,
        obs: Obs,
        *,
        epsilon: float = 0.0,
        generator: torch.Generator | None = None,
        mask: Tensor | None = None,
        noise: bool = False,
    ) -> Tensor:
        """Return the [B] actions of evaluation, each replaced by a random one with probability `epsilon`.

        mask: [B, A], true where an action is allowed. A mask in the observation is found without it.
        noise: whether noisy layers add noise, drawn for each row.
        """
        scores = self._scores(obs, noise=noise, generator=generator)
        spaces = self._spaces or Spaces(None, scores.shape[1])  # type: ignore[arg-type]
        mask = _mask_for(spaces, obs, mask, scores, is_separate=spaces.env_takes_choices)
        actions = self.choose(mask_scores(scores, mask), generator)
        if epsilon:
            actions = mix_in_random(actions, epsilon, scores.shape[1], generator, mask=mask, choices=self._choices)
        return spaces.action_for_env(actions)

    def choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        """[B, A] -> [B] actions. Any random draw must come from `generator`."""
        return best_actions(scores, self._choices)

    def forget(self, ended: Tensor | None = None) -> None:
        """Clear a recurrent policy's state in the envs whose episodes have `ended`, bool [B], or else in all."""
        if ended is None:
            self._carried = None
        elif self._carried is not None:
            self._was_reset = True
            self._carried.masked_fill_(torch.as_tensor(ended, device=self._carried.device).view(-1, 1), 0)

    @property
    def _choices(self) -> tuple[int, ...]:
        return self._spaces.choices if self._spaces else ()

    @cached_property
    def _state_size(self) -> int:
        return sum(2 * module.hidden_size for module in self.modules() if isinstance(module, LSTMCore))

    def _scores(self, obs: Obs, *, noise: bool, generator: torch.Generator | None) -> Tensor:
        if not self._state_size:
            return self(obs)
        if self._carried is not None and not self._was_reset:
            advice = "Call policy.forget(terminated | truncated) after each step."
            warnings.warn(f"This policy is recurrent, and is not told when episodes end. {advice}", stacklevel=4)
        self._carried = self._state_for(obs)
        return self(obs, RecurrentState(self._carried))

    def _peek(self, obs: Obs) -> RecurrentState | None:
        """Return a copy of the recurrent state, with which `forward` gives the scores that `act` would."""
        return RecurrentState(self._state_for(obs).clone()) if self._state_size else None

    def _state_for(self, obs: Obs) -> Tensor:
        leaf = next(iter(leaves(obs).values()))
        if self._carried is None:
            return torch.zeros(len(leaf), self._state_size, device=leaf.device)
        if len(self._carried) != len(leaf):
            raise ValueError(f"The policy remembers {len(self._carried)} envs, not {len(leaf)}. Call policy.forget().")
        return self._carried


def sample_actions(logits: Tensor, generator: torch.Generator | None = None, choices: Sequence[int] = ()) -> Tensor:
    """Draw actions from softmax(logits) by the Gumbel trick; `Categorical` would check its input on the host.

    logits: [B, A]. The result is [B], or with `choices`, the sizes of an action's K choices, [B, K].
    """
    return best_actions(logits - torch.empty_like(logits).exponential_(generator=generator).log(), choices)


def mix_in_random(
    actions: Tensor,
    epsilon: Tensor | float,
    num_actions: int,
    generator: torch.Generator | None = None,
    *,
    mask: Tensor | None = None,
    choices: Sequence[int] = (),
) -> Tensor:
    """Replace each of B actions with probability `epsilon` by a uniformly random one of those that `mask` allows."""
    rows, device = actions.shape[0], actions.device
    explores = torch.rand((rows, 1) if choices else actions.shape, device=device, generator=generator) < epsilon
    if mask is None and not choices:
        random = torch.randint(num_actions, actions.shape, device=device, generator=generator)
    else:
        draws = torch.rand(rows, num_actions, device=device, generator=generator)
        random = best_actions(draws if mask is None else draws.add_(mask), choices)
    return random.where(explores, actions)


def _mask_for(spaces: Spaces, obs: Obs, mask: Any, scores: Tensor, *, is_separate: bool) -> Tensor | None:
    """Return the given mask, or else the observation's, in the form of `scores`. See `Spaces.mask_width`."""
    if mask is None and not spaces.masked:
        return None
    if mask is None:
        if (found := mask_among(obs)) is None:
            raise UserError(
                "This policy learned with action masks, and has none to act with. Pass mask=info['action_mask'] or "
                "mask=env.action_masks() to policy.act. To allow every action, pass a mask of ones, or give "
                "resident-eval agent.action_masks=false."
            )
        found, is_separate = joined(found, spaces.actions and spaces.actions.space, torch.cat), True
        rows = as_rows(found, spaces.mask_width(is_separate=True))
        mask = found if rows is None else rows
    mask = torch.as_tensor(mask, device=scores.device)
    if list(mask.shape) != (shape := [len(scores), spaces.mask_width(is_separate=is_separate)]):
        raise ValueError(f"mask has shape {list(mask.shape)}. It must be {shape}: envs by actions.")
    mask = spaces.mask_for_agent(mask, is_separate=is_separate)
    # A Python `if` would wait for a GPU.
    is_sound = allows_any(mask, spaces.choices).all()
    torch._assert_async(is_sound, "A row of the action mask allows no action. Every row must allow one.")
    return mask

"""Turn a network's scores into actions."""

import warnings
from functools import cached_property

import torch
from torch import Tensor, nn

from envs.bridge.worker.masks import as_rows, mask_among
from envs.observations import Obs, leaves
from rl.maths.masks import mask_scores
from rl.networks.layers import LSTMCore
from rl.storage.transition import RecurrentState


class Policy(nn.Module):
    """A network whose `forward` maps a batch of raw observations to [B, A] scores, such as Q-values or logits.

    If it is recurrent, `forward` takes a `RecurrentState` too.
    """

    _was_masked = False  # Whether it was trained with action masks.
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
        mask = self._mask_of(obs, scores) if mask is None else _checked(mask, scores)
        actions = self.choose(mask_scores(scores, mask), generator)
        return mix_in_random(actions, epsilon, scores.shape[1], generator, mask=mask) if epsilon else actions

    def choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        """[B, A] -> [B] actions. Any random draw must come from `generator`."""
        return scores.argmax(dim=1)

    def forget(self, ended: Tensor | None = None) -> None:
        """Clear a recurrent policy's state in the envs whose episodes have `ended`, bool [B], or else in all."""
        if ended is None:
            self._carried = None
        elif self._carried is not None:
            self._was_reset = True
            self._carried.masked_fill_(torch.as_tensor(ended, device=self._carried.device).view(-1, 1), 0)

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

    def _mask_of(self, obs: Obs, scores: Tensor) -> Tensor | None:
        if not self._was_masked:
            return None
        mask = mask_among(obs)
        mask = mask if mask is None else as_rows(mask, scores.shape[1])
        if mask is None:
            advice = "Pass mask=info['action_mask'] to policy.act."
            warnings.warn(f"This policy learned with action masks, and may act against them. {advice}", stacklevel=4)
        return mask if mask is None else _checked(mask, scores)


def sample_actions(logits: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Draw [B] actions from softmax(logits) by the Gumbel trick; `Categorical` would check its input on the host."""
    return (logits - torch.empty_like(logits).exponential_(generator=generator).log()).argmax(dim=1)


def mix_in_random(
    actions: Tensor,
    epsilon: Tensor | float,
    num_actions: int,
    generator: torch.Generator | None = None,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """Replace each of [B] actions with probability `epsilon` by a uniformly random one of those that `mask` allows."""
    explores = torch.rand(actions.shape, device=actions.device, generator=generator) < epsilon
    if mask is None:
        random = torch.randint(num_actions, actions.shape, device=actions.device, generator=generator)
    else:
        random = torch.rand(mask.shape, device=actions.device, generator=generator).add_(mask).argmax(dim=1)
    return random.where(explores, actions)


def _checked(mask: Tensor, scores: Tensor) -> Tensor:
    mask = torch.as_tensor(mask, device=scores.device).bool()
    if mask.shape != scores.shape:
        raise ValueError(f"mask has shape {list(mask.shape)}. It must be {list(scores.shape)}: envs by actions.")
    # A Python `if` would wait for a GPU.
    torch._assert_async(mask.any(dim=1).all(), "A row of the action mask allows no action. Every row must allow one.")
    return mask

"""Turn a network's scores into actions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from envs.bridge._base import ALL
from envs.bridge._masks import MaskColumn
from envs.bridge.worker.masks import as_rows, joined, mask_among
from envs.observations import Obs, leaves, map_obs, squeezed
from rl.errors import UserError
from rl.maths.choices import best_actions
from rl.maths.masks import allows_any, mask_scores
from rl.networks.layers import LSTMCore
from rl.networks.preprocessing import Preprocessing
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState


class Policy(nn.Module):
    """A network whose `forward` maps a batch of raw observations to [B, A] scores, such as Q-values or logits.

    If it is recurrent, `forward` takes a `RecurrentState` too.

    A call and `act` take observations in two forms. Tensors are a batch as one of our envs gives it. NumPy arrays and
    numbers are as a Gymnasium env gives them: one observation, or a batch if they have a further, leading axis.
    """

    _spaces: Spaces | None = None  # Those that it was trained in.
    _record: Any = None  # The `EnvRecord` of the run that it was loaded from.
    _preprocessing: Preprocessing | None = None  # For NumPy observations.
    _needs_tensors = False  # Whether its env changes observations in ways that it does not repeat.
    _env_resets_late = False  # Whether the step after an episode's last still gives no new episode's observation.
    _carried: Tensor | None = None  # The recurrent state of the envs that `act` plays.
    _last_ended: Tensor | None = None
    _was_reset = False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Return the scores: a tensor for tensors, and otherwise an array, [A] or [B, A]."""
        if not arguments or _is_tensors(arguments[0]):
            return super().__call__(*arguments, **options)
        obs, is_single = self._from_arrays(arguments[0], keep=False)
        with torch.no_grad():
            return _to_arrays(super().__call__(obs, *arguments[1:], **options), is_single)

    @torch.no_grad()
    def act(
        self,
        obs: Obs,
        *,
        epsilon: float = 0.0,
        generator: torch.Generator | None = None,
        mask: Any = None,
        noise: bool = False,
    ) -> Any:
        """Return the actions of evaluation, each replaced by a random one with probability `epsilon`.

        For tensors they are a tensor that our env takes. Otherwise they are of the Gymnasium env's own action space.

        mask: as the same env gives it. A policy that learned with masks needs one, unless the observation has it.
        noise: whether noisy layers add noise, drawn for each row.
        """
        self._require_told_of_endings()
        if _is_tensors(obs):
            self._require_batch(obs)
            action = self._pick(obs, mask, epsilon, generator, noise=noise)
            return self._spaces.action_for_env(action) if self._spaces else action
        batch, is_single = self._from_arrays(obs, keep=True)
        assert self._spaces and self._spaces.actions
        mask = _as_bridged(
            mask_among(obs) if mask is None and self._spaces.masked else mask, batch, self._spaces, is_single
        )
        action = self._pick(batch, mask, epsilon, generator, noise=noise)
        return _to_arrays(self._spaces.actions.values_of(action), is_single)

    def choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        """[B, A] -> [B] actions. Any random draw must come from `generator`."""
        return best_actions(scores, self._choices)

    def forget(self, ended: Any = None) -> None:
        """Clear the recurrent state and stacked frames of the envs whose episodes have `ended`, bool [B], or of all."""
        self._was_reset = True
        if ended is None:
            self._carried = self._last_ended = None
        else:
            ended = torch.as_tensor(ended).bool().view(-1)
            if self._env_resets_late:
                before, self._last_ended = self._last_ended, ended.clone()
                ended = ended if before is None else ended | before
            if self._carried is not None:
                self._carried.masked_fill_(ended.to(self._carried.device).unsqueeze(1), 0)
        if self._preprocessing:
            self._preprocessing.forget(ended)

    @property
    def _choices(self) -> tuple[int, ...]:
        return self._spaces.choices if self._spaces else ()

    @cached_property
    def _state_size(self) -> int:
        return sum(2 * module.hidden_size for module in self.modules() if isinstance(module, LSTMCore))

    def _pick(self, obs: Obs, mask: Any, epsilon: float, generator: torch.Generator | None, *, noise: bool) -> Tensor:
        """Return actions in the network's own form, given a mask in that of our env."""
        scores = self._scores(obs, noise=noise, generator=generator)
        spaces = self._spaces or Spaces(None, scores.shape[1])  # type: ignore[arg-type]
        mask = _mask_for(spaces, obs, mask, scores)
        actions = self.choose(mask_scores(scores, mask), generator)
        if not epsilon:
            return actions
        return mix_in_random(actions, epsilon, scores.shape[1], generator, mask=mask, choices=spaces.choices)

    def _from_arrays(self, obs: Any, *, keep: bool) -> tuple[Obs, bool]:
        """Return the network's input, and whether `obs` was a single one. keep: whether it counts as played."""
        if self._needs_tensors or self._spaces is None:
            raise UserError(
                "This policy takes the tensors of its own env, whose wrappers, transforms or frame stack change the "
                "observations. For a plain Gymnasium env, use rl.load_policy(run_dir) or rl.load_policy(run_dir, env)."
            )
        preprocessing = self._preprocessing or Preprocessing(self._spaces.obs)
        frames, is_single = preprocessing.to_batch(obs)
        batch = preprocessing.apply(preprocessing.stacked(frames, keep=keep))
        device = next((weight.device for weight in self.parameters()), self._spaces.device)
        return map_obs(lambda leaf: leaf.to(device), batch), is_single

    def _require_batch(self, obs: Obs) -> None:
        if self._preprocessing and self._preprocessing.has_work:
            raise UserError(
                "This policy normalises, transforms or stacks observations itself, and a tensor does not show whether "
                "that is done. Pass NumPy arrays, or give rl.load_policy the env that the tensors come from."
            )
        if not self._spaces:
            return
        given = leaves(obs)
        for name, leaf in leaves(self._spaces.obs).items():
            if name in given and squeezed(given[name].shape[1:]) != squeezed(leaf.shape):
                raise ValueError(
                    f"{name} has shape {list(given[name].shape)}. A tensor must be a batch of {list(leaf.shape)}, as "
                    "our envs give. Pass a single observation as NumPy."
                )

    def _require_told_of_endings(self) -> None:
        has_stacks = self._preprocessing is not None and self._preprocessing.stacks is not None
        if (self._carried is not None or has_stacks) and not self._was_reset:
            raise UserError(
                "This policy remembers earlier steps, and is not told when episodes end. Call "
                "policy.forget(terminated | truncated) after each step, or policy.forget() after each reset."
            )

    def _scores(self, obs: Obs, *, noise: bool, generator: torch.Generator | None) -> Tensor:
        if not self._state_size:
            return self(obs)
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


def _is_tensors(obs: Any) -> bool:
    return isinstance(obs, Tensor) or all(isinstance(leaf, Tensor) for leaf in tree_leaves(obs))


def _to_arrays(tree: Obs, is_single: bool) -> Any:
    return tree_map(lambda leaf: leaf.cpu().numpy()[0] if is_single else leaf.cpu().numpy(), tree)


def _as_bridged(mask: Any, batch: Obs, spaces: Spaces, is_single: bool) -> Tensor | None:
    """Return the mask of a Gymnasium env, or of a batch of them, as our env would give it."""
    if mask is None or spaces.actions is None:
        return None
    rows = len(next(iter(leaves(batch).values())))
    column = MaskColumn(spaces.actions, rows, torch.device("cpu"), is_separate=spaces.env_takes_choices)
    column.put(0 if is_single else ALL, mask)
    return column.take()


def _mask_for(spaces: Spaces, obs: Obs, mask: Any, scores: Tensor) -> Tensor | None:
    """Return a mask that our env gave, or else the observation's, in the form of `scores`."""
    is_separate = spaces.env_takes_choices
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

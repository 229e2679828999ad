"""N-step replay that stores each frame once, and never leaves its device or changes a shape.

Storage is a ring of [rows, envs] with one cursor per env. A row holds the newest frame of an observation and, once the
agent has acted on it, the action and its outcome. The cursor's row has no action yet. A truncation leaves behind one
row that never gets an action: the final observation, there to be bootstrapped from. So does a step
that is not valid.

    ... sampled ... | n - 1 rows waiting for their future | cursor | stack - 1 rows that lost their past | sampled ...

A row is sampled if and only if it has mass in the sum tree, so there is no rejection loop.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from envs.device.streams import Branches
from envs.observations import Obs, leaves, map_obs, tensor_dtype
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.maths.returns import n_step_return, steps_taken
from rl.storage.protocol import Storage
from rl.storage.spaces import Spaces
from rl.storage.sum_tree import SumTree
from rl.storage.transition import Transition, require_device

# Masses are fixed-point numbers. The ceiling keeps the total of 2**28 rows within int64.
_UNIT_MASS = 2**20
_MAX_MASS = 2**34
# A row's outcome is one record of bytes, so that one operator writes it and one reads it. Two spare bytes align it.
_OUTCOME = {
    "action": (slice(0, 8), torch.int64),
    "reward": (slice(8, 12), torch.float32),
    "terminal": (slice(12, 13), torch.bool),
    "acted": (slice(13, 14), torch.bool),
}
_OUTCOME_BYTES = 16
_BYTES_BESIDE_FRAME = _OUTCOME_BYTES + 4 + 8  # With the age and the mass.


class _BatchFields(NamedTuple):
    obs: Obs  # [B, ...].
    action: Tensor  # int64 [B].
    reward: Tensor  # [B], the discounted sum over the k <= n steps taken.
    discount: Tensor  # [B], gamma**k, or 0 after a terminal.
    next_obs: Obs  # [B, ...], k steps later.
    weight: Tensor  # [B], importance weights. The largest is 1.
    slot: Tensor  # int64 [B], for `update_priorities` and `sequences_at`.
    mask: Tensor | None = None  # bool [B, A], the action masks of `obs`, if the env has masks.
    next_mask: Tensor | None = None  # Those of `next_obs`.


class Batch(_BatchFields):
    """N-step transitions from a replay. Iteration leaves out absent masks, so `tree_map` meets only tensors."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:-2] if self.mask is None and self.next_mask is None else self[:])

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)


class Sequences(NamedTuple):
    """B sequences of T consecutive steps from a replay. Time comes first, as in a `Rollout`.

    A sequence stops at a terminal, at a truncation or at the newest step. From there on `valid` is false, rewards are
    0, and observations and actions are those of unrelated steps.
    """

    obs: Obs  # [T + 1, B, ...]. Step t leads from obs[t] to obs[t + 1], unless it is terminal.
    action: Tensor  # int64 [T, B].
    reward: Tensor  # [T, B].
    terminal: Tensor  # bool [T, B].
    valid: Tensor  # bool [T, B]. The first step is always valid.
    weight: Tensor  # [B], importance weights. The largest is 1.
    slot: Tensor  # int64 [B], of the first step, which holds the sequence's priority.
    mask: Tensor | None = None  # bool [T + 1, B, A], the action masks of `obs`, if the env has masks.


class Replay(Storage):
    """Prioritized replay (Schaul et al., 2016). It is uniform for as long as no priority is updated."""

    is_replay = True

    def __init__(
        self,
        spaces: Spaces,
        *,
        capacity: int,
        num_envs: int,
        n_step: int,
        discount: float,
        priority_exponent: float,
    ) -> None:
        self._rows, self._num_envs = capacity // num_envs, num_envs
        self._stacked, self._stack, device = spaces.frame_stack is not None, spaces.frame_stack or 1, spaces.device
        self.n_step, self._priority_exponent = n_step, priority_exponent
        self.warmup_vector_steps = span = self._span()
        least_rows = self._stack + span + 2
        if self._rows < least_rows:
            raise UserError(
                f"replay.capacity={capacity} leaves each of {num_envs} envs {self._rows} transitions, but a stack of "
                f"{self._stack} with {n_step}-step returns needs {least_rows}. "
                f"Raise it to {least_rows * num_envs} or more, or lower env.num_envs."
            )
        size = self._rows * num_envs
        require_memory(
            size * bytes_per_transition(spaces),
            device,
            what=f"replay.capacity={capacity}",
            remedy="Lower replay.capacity.",
        )
        # Flat, with the transition of env e in row r at r * num_envs + e: a part-filled replay is then a prefix.
        self._frames = map_obs(
            lambda leaf: torch.zeros(size, *leaf.shape[self._stacked :], dtype=tensor_dtype(leaf), device=device),
            spaces.obs,
        )
        self._age = torch.zeros(size, dtype=torch.int32, device=device)  # Earlier frames of the episode.
        self._outcomes = torch.zeros(size, _OUTCOME_BYTES, dtype=torch.uint8, device=device)
        self._masks = torch.ones(size, spaces.num_actions, dtype=torch.bool, device=device) if spaces.masked else None
        self._acted = outcome_fields(self._outcomes)["acted"]
        self._tree = SumTree(size, device)
        self._size, self._device = size, self._age.device
        # Flat positions that never wrap, so they also tell how much is filled. They start one row before the first.
        self._cursor = torch.arange(-num_envs, 0, device=device)
        # A step gives the highest mass so far to the rows that it completes, and 0 to those whose past it overwrites.
        self._new_masses = torch.zeros(2, 2 * num_envs, dtype=torch.int64, device=device)
        self._top_mass = self._new_masses[0].fill_(_UNIT_MASS)
        self._priorities_were_finite = torch.ones((), dtype=torch.bool, device=device)
        self.scale_rewards: Callable[[Tensor], Tensor] = lambda reward: reward  # Applied to those that are read.
        self.has_priorities = self.had_importance_exponent = False

        self._branches = Branches(device, 3)
        self._lags = torch.arange(self._stack - 1, -1, -1, device=device)
        self._offsets = torch.arange(n_step + 1, device=device)
        self._window, self._powers = self._offsets * num_envs, discount**self._offsets
        self._always = torch.ones(num_envs, dtype=torch.bool, device=device)
        self._spare = torch.zeros(num_envs, 2, dtype=torch.uint8, device=device)
        # The rows that a step touches, counted from the cursor. Each pair is for the step's two observations: the
        # final one and the next, which is one row further after a truncation, and otherwise covers the first.
        written, completed, orphaned = 1, 1 - span, self._stack
        touched = [0, written, written, completed, completed, orphaned, orphaned]
        self._touched = num_envs * torch.tensor(touched, device=device).unsqueeze(1)
        self._further = num_envs * torch.tensor([0, 0, 1, 0, 1, 0, 1], device=device).unsqueeze(1)

    def begin(self, obs: Obs) -> None:
        """Start a new episode in every env. An episode under way ends as if truncated."""
        require_device(self._device, obs=obs)
        rows = self._advance(self._cursor + self._touched)
        self._write_observation(rows[2], obs, self._age.new_zeros(self._num_envs))
        self._move_sampled_range(rows)

    def add(self, step: Transition) -> None:
        require_device(self._device, **step._asdict())
        truncated = step.reset > step.terminal
        rows = self._advance((self._cursor + self._touched).addcmul_(self._further, truncated))
        here, final, following = rows[:3]
        if self._masks is not None:
            if step.mask is None or step.next_mask is None:
                raise ValueError("The env has action masks, and this transition lost them. Change one with _replace.")
            self._masks.index_copy_(0, here, step.mask).index_copy_(0, final, step.next_mask)

        def write_observations() -> None:
            age = self._age[here].add_(1)
            self._write_observation(final, step.final_obs, age)
            self._write_observation(following, step.next_obs, age.masked_fill_(step.reset, 0))

        def write_outcome() -> None:
            acted = self._always if step.valid is None else step.valid
            outcome = (step.action.long(), step.reward.float(), step.terminal.bool(), acted.bool())
            record = [field.contiguous().unsqueeze(1).view(torch.uint8) for field in outcome]
            self._outcomes.index_copy_(0, here, torch.cat([*record, self._spare], dim=1))
            self._move_sampled_range(rows)

        self._branches.run([write_observations, write_outcome])

    def sample(
        self,
        batch_size: int,
        *,
        importance_exponent: Tensor | float = 1.0,
        n_step: Tensor | int | None = None,
        discount: Tensor | float | None = None,
        random: bool = True,
    ) -> Batch:
        """Draw transitions in proportion to their priorities. The replay's `n_step` steps must have been added.

        n_step, discount: those of this batch's returns, in place of the replay's own. To anneal one inside a CUDA
            graph, pass a tensor [] on the device. `n_step` is rounded, and must not exceed the replay's own.
        random: if false, it takes the middle of each of `batch_size` equal shares of the priorities, and draws nothing.
        """
        index = self._choose(batch_size, random=random)
        window = (index.unsqueeze(1) + self._window).remainder_(self._size)
        outcomes = outcome_fields(self._outcomes[window[:, :-1]])
        last, returns = self._n_step_returns(outcomes, n_step, discount)
        size = len(index)

        def observations() -> tuple[Tensor, Obs]:
            later = window[:, 1:].gather(1, last).squeeze(1)
            return later, self._read_observation(torch.cat([index, later]))

        weights = partial(self._weights, index, importance_exponent)
        (reward, bootstrap), weight, (later, both) = self._branches.run([returns, weights, observations])
        obs, action = map_obs(lambda x: x[:size], both), outcomes["action"][:, 0]
        masks = () if self._masks is None else (self._masks[index], self._masks[later])
        return Batch(obs, action, reward, bootstrap, map_obs(lambda x: x[size:], both), weight, index, *masks)

    def sample_sequences(self, batch_size: int, length: int, *, importance_exponent: Tensor | float = 1.0) -> Sequences:
        """Draw sequences of `length` steps, in proportion to the priorities of their first steps."""
        return self.sequences_at(self._choose(batch_size), length, importance_exponent=importance_exponent)

    def sequences_at(self, slot: Tensor, length: int, *, importance_exponent: Tensor | float = 1.0) -> Sequences:
        """Return the sequences of `length` steps that start at a batch's `slot`. Call it before the next `add`."""
        if length < 1:
            raise ValueError(f"A sequence's length must be 1 or more, not {length}.")
        offsets = torch.arange(length + 1, device=self._device).unsqueeze(1)
        rows = slot.add(offsets, alpha=self._num_envs).remainder_(self._size)
        outcomes = outcome_fields(self._outcomes[rows[:-1]])
        # The cursor's row has no action, so this also stops at the newest step.
        is_taken, _ = steps_taken(terminal=outcomes["terminal"].T, acted=outcomes["acted"].T)
        valid = torch.cat([outcomes["acted"][:1], is_taken.T.bool()])
        return Sequences(
            obs=map_obs(lambda x: x.unflatten(0, rows.shape), self._read_observation(rows.flatten())),
            action=outcomes["action"],
            reward=self.scale_rewards(outcomes["reward"]).masked_fill(~valid, 0),
            terminal=outcomes["terminal"] & valid,
            valid=valid,
            weight=self._weights(slot, importance_exponent),
            slot=slot,
            mask=None if self._masks is None else self._masks[rows],
        )

    def update_priorities(self, index: Tensor, error: Tensor) -> None:
        """Give sampled rows the priority `error`, [B], before the next `add`. A non-finite one is reported later."""
        self.has_priorities = True
        mass = error.detach().pow(self._priority_exponent).mul_(_UNIT_MASS).clamp_(1, _MAX_MASS)
        usable = mass.add(error.detach(), alpha=0) > 0  # 0 times what is not finite is NaN.
        self._priorities_were_finite &= usable.all()
        mass = mass.long().where(usable, self._tree.leaves[index])
        self._tree.set(index, mass)
        self._top_mass.clamp_(min=mass.max())

    def recent_obs(self, count: int) -> Obs:
        return self._read_observation(self._choose(count, random=False))

    def recent_actions(self, count: int) -> Tensor:
        """Return the actions of about `count` of the newest steps, as many from each env. This waits for the device."""
        back = torch.arange(1, min(count // self._num_envs + 2, self._rows), device=self._device).unsqueeze(1)
        rows = (self._cursor - back * self._num_envs) % self._size
        return outcome_fields(self._outcomes)["action"][rows[self._acted[rows]]]

    def sampled_ages(self, count: int) -> Tensor:
        """Return how many steps of its envs ago `count` rows, spread evenly over the priorities, were added."""
        index = self._choose(count, random=False)
        return (self._cursor[index % self._num_envs] - index) % self._size

    def raise_if_faulted(self) -> None:
        if not self._priorities_were_finite:
            raise FloatingPointError("a replay priority was not finite")

    def state_dict(self) -> dict[str, Tensor]:
        return {"cursor": self._cursor, "top_mass": self._top_mass[0].clone()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._cursor.copy_(state["cursor"])
        self._top_mass.copy_(state["top_mass"])

    def filled_rows(self) -> dict[str, Tensor]:
        filled = int(self._cursor.max()) + 1
        columns = {
            **leaves(self._frames, "frame"),
            "age": self._age,
            **outcome_fields(self._outcomes),
            "mass": self._tree.leaves,
            "mask": self._masks,
        }
        return {name: column[:filled] for name, column in columns.items() if column is not None}

    def rebuild(self) -> None:
        self._tree.rebuild()

    def _choose(self, count: int, *, random: bool = True) -> Tensor:
        """Return one row from each of `count` equal shares of the mass."""
        offsets = torch.rand(count, dtype=torch.float64, device=self._device) if random else 0.5
        starts = torch.linspace(0, 1 - 1 / count, count, dtype=torch.float64, device=self._device)
        return self._tree.find(starts.add_(offsets, alpha=1 / count))

    def _weights(self, index: Tensor, exponent: Tensor | float) -> Tensor:
        self.had_importance_exponent |= isinstance(exponent, Tensor) or exponent != 1
        mass = self._tree.leaves[index]
        return (mass.min() / mass) ** exponent

    def _n_step_returns(
        self, windows: dict[str, Tensor], n_step: Tensor | int | None, discount: Tensor | float | None
    ) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        """Return the last step taken in each of [B, n] outcomes, and a function for their rewards and discounts."""
        terminal, acted = windows["terminal"], windows["acted"]
        acted = acted if n_step is None else acted & self._within_horizon(n_step)
        powers = self._powers if discount is None else (discount**self._offsets).float()
        is_taken, last = steps_taken(terminal=terminal, acted=acted)

        def returns() -> tuple[Tensor, Tensor]:
            rewards = self.scale_rewards(windows["reward"])
            return n_step_return(rewards, terminal=terminal, is_taken=is_taken, last=last, powers=powers)

        return last, returns

    def _within_horizon(self, n_step: Tensor | int) -> Tensor:
        """Return which of a window's rows an `n_step` return sums, bool [self.n_step]."""
        problem = f"n_step must be from 1 to {self.n_step} when sampling. Make the replay with the largest n_step."
        if isinstance(n_step, Tensor):
            n_step = n_step.round()
            torch._assert_async((n_step >= 1) & (n_step <= self.n_step), problem)  # An `if` would wait for a GPU.
        elif n_step not in range(1, self.n_step + 1):
            raise ValueError(problem)
        return self._offsets[:-1] < n_step

    def _advance(self, positions: Tensor) -> Tensor:
        """Move the cursor, given the [7, N] positions that a step touches, and return them as indices."""
        self._cursor.copy_(positions[2])
        return positions.remainder_(self._size)

    def _write_observation(self, index: Tensor, obs: Obs, age: Tensor) -> None:
        map_obs(lambda frames, new: _write_rows(frames, index, new[:, -1] if self._stacked else new), self._frames, obs)
        self._age.scatter_(0, index, age)

    def _read_observation(self, index: Tensor) -> Obs:
        if not self._stacked:
            return map_obs(lambda frames: frames.index_select(0, index), self._frames)
        lags = self._lags.minimum(self._age[index].unsqueeze(1))
        rows = index.unsqueeze(1).sub(lags, alpha=self._num_envs).remainder_(self._size)
        return map_obs(lambda frames: frames.index_select(0, rows.flatten()).unflatten(0, rows.shape), self._frames)

    def _move_sampled_range(self, rows: Tensor) -> None:
        """Of the [7, N] rows that a step touches, the completed ones get mass and the orphaned ones lose theirs."""
        self._acted.scatter_(0, rows[1:3].flatten(), False)
        changed = rows[3:].flatten()
        self._tree.set(changed, self._can_be_sampled(changed) * self._new_masses.flatten())

    def _span(self) -> int:
        """Return how many rows must follow a row before it is sampled."""
        return self.n_step

    def _can_be_sampled(self, index: Tensor) -> Tensor:
        return self._acted[index]


def _write_rows(table: Tensor, index: Tensor, rows: Tensor) -> None:
    """Copy rows of bytes as words where they align. On a CPU, `index_copy_` takes as long for a byte as for a word."""
    are_bytes = table.is_cpu and table.dtype == rows.dtype == torch.uint8 and rows[0].is_contiguous()
    if are_bytes and not any(count % 8 for count in (rows[0].numel(), rows.stride(0), rows.storage_offset())):
        table, rows = (each.flatten(1).view(torch.int64) for each in (table, rows))
    table.index_copy_(0, index, rows)


def outcome_fields(outcomes: Tensor) -> dict[str, Tensor]:
    """Return views, each [...], of records [..., bytes]."""
    return {name: outcomes[..., place].view(dtype).squeeze(-1) for name, (place, dtype) in _OUTCOME.items()}


def bytes_per_transition(spaces: Spaces) -> int:
    mask_bytes = spaces.num_actions if spaces.masked else 0
    return spaces.obs_bytes // (spaces.frame_stack or 1) + _BYTES_BESIDE_FRAME + mask_bytes

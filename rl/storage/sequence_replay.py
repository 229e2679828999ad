"""A replay for recurrent networks, which gives sequences with a stored state and a burn-in (Kapturowski et al., 2019).

Sequences start at every `period`-th row of the ring. Only those rows have mass, and only they keep a recurrent state.
A sequence runs on across the ends of episodes, so short episodes need no padding.

    stored state -> | `burn_in` rows that refresh it | `length` rows to learn from | one row to bootstrap from |
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from envs.observations import Obs
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.storage.replay import Replay, outcome_fields
from rl.storage.spaces import Spaces
from rl.storage.transition import Transition


class SequenceBatch(NamedTuple):
    """The n-step transitions of B sequences, T from each. Fields of T * B rows are flattened from [T, B]."""

    obs: Obs  # [(burn_in + T + 1) * B, ...]: those of the burn-in, of the transitions, and of one step more.
    state: Tensor  # [B, size], the actor's before the first of them.
    reset: Tensor  # bool [burn_in + T + 1, B]. The observation after this one begins an episode.
    valid: Tensor  # bool [T, B]. False where no action was taken, as in a truncated episode's final observation.
    action: Tensor  # int64 [T * B].
    reward: Tensor  # [T * B], the discounted sum over k <= n steps. It stops at the end of the sequence too.
    discount: Tensor  # [T * B], gamma**k, or 0 after a terminal.
    next_row: Tensor  # int64 [T * B], the observation k steps later, among those that follow the burn-in.
    weight: Tensor  # [T * B], the sequence's importance weight, or 0 where the transition is not valid.
    slot: Tensor  # int64 [B], for `update_priorities`.
    mask: Tensor | None = None  # bool [T * B, A], if the env has action masks.
    next_mask: Tensor | None = None  # Those of `next_row`.

    def mean_over_time(self, values: Tensor) -> Tensor:
        """[T * B] -> [B], the mean over each sequence's valid transitions."""
        return (values.view_as(self.valid) * self.valid).sum(dim=0) / self.valid.sum(dim=0).clamp(min=1)


class SequenceReplay(Replay):
    """A `Replay` whose `sample` gives a `SequenceBatch`. Each sequence has one priority."""

    def __init__(
        self, spaces: Spaces, *, length: int, burn_in: int, period: int, state_size: int, **options: Any
    ) -> None:
        self.length, self.burn_in, self._period = length, burn_in, period
        capacity, num_envs, device = options["capacity"], options["num_envs"], spaces.device
        rows, least_rows = capacity // num_envs, (spaces.frame_stack or 1) + burn_in + length + period + 1
        if rows < least_rows:
            raise UserError(
                f"replay.capacity={capacity} leaves each of {num_envs} envs {rows} transitions, but "
                f"replay.sequence_length={length} with replay.burn_in={burn_in} needs {least_rows}. "
                f"Raise it to {least_rows * num_envs} or more, or lower env.num_envs."
            )
        super().__init__(spaces, **options)
        starts = -(-rows // period) * num_envs
        remedy = "Lower replay.capacity or network.recurrent_units, or raise replay.sequence_period."
        require_memory(4 * starts * state_size, device, what="The replay's table of recurrent states", remedy=remedy)
        self._states = torch.zeros(starts, state_size, device=device)
        # With one row more than a sequence, whose age tells whether the episode ended before it.
        self._sequence = num_envs * torch.arange(burn_in + length + 2, device=device).unsqueeze(1)

    def add(self, step: Transition) -> None:
        if step.next_state is None:
            raise UserError("network.recurrent needs transitions with a recurrent state, as a live env's have.")
        # The next row continues the episode, or has an age of 0 and so a state that is never used.
        row = (self._cursor + self._num_envs).remainder_(self._size)
        place = self._place_of_state(row)
        self._states[place] = step.next_state.where(self._is_start(row).unsqueeze(1), self._states[place])
        super().add(step)

    def sample(  # type: ignore[override]
        self,
        batch_size: int,
        *,
        importance_exponent: Tensor | float = 1.0,
        n_step: Tensor | int | None = None,
        discount: Tensor | float | None = None,
        random: bool = True,
    ) -> SequenceBatch:
        """Draw as many sequences as hold `batch_size` transitions. The options are those of `Replay.sample`."""
        count = -(-batch_size // self.length)
        slot = self._choose(count, random=random)
        rows = (slot + self._sequence).remainder_(self._size)
        begins, learned = self._age[rows] == 0, rows[self.burn_in : -1].flatten()
        outcomes = outcome_fields(self._outcomes[learned[:-count]])

        def windows(column: Tensor) -> Tensor:
            """[T * B] -> [T * B, n], each step's and those that follow it, with zeros beyond the sequence."""
            padded = torch.cat([column, column.new_zeros((self.n_step - 1) * count)])
            return padded.as_strided((len(column), self.n_step), (1, count))

        following = {name: windows(outcomes[name]) for name in ("reward", "terminal", "acted")}
        last, returns = self._n_step_returns(following, n_step, discount)
        valid, (reward, bootstrap) = outcomes["acted"], returns()
        next_row = torch.arange(count, len(learned), device=self._device).add_(last.squeeze(1), alpha=count)
        return SequenceBatch(
            obs=self._read_observation(rows[:-1].flatten()),
            state=self._states[self._place_of_state(slot)].masked_fill_(begins[0].unsqueeze(1), 0),
            reset=begins[1:],
            valid=valid.view(-1, count),
            action=outcomes["action"],
            reward=reward,
            discount=bootstrap,
            next_row=next_row,
            weight=self._weights(slot, importance_exponent).repeat(self.length) * valid,
            slot=slot,
            mask=None if self._masks is None else self._masks[learned[:-count]],
            next_mask=None if self._masks is None else self._masks[learned[next_row]],
        )

    def filled_rows(self) -> dict[str, Tensor]:
        starts = int(self._cursor.max()) // (self._period * self._num_envs) + 1
        return super().filled_rows() | {"state": self._states[: starts * self._num_envs]}

    def _span(self) -> int:
        return self.burn_in + self.length

    def _can_be_sampled(self, index: Tensor) -> Tensor:
        # Until the ring is full, the rows behind the first wrap round to ones that were never written.
        return self._is_start(index) & (index.view(-1, self._num_envs) <= self._cursor).flatten()

    def _is_start(self, index: Tensor) -> Tensor:
        return index % (self._period * self._num_envs) < self._num_envs

    def _place_of_state(self, index: Tensor) -> Tensor:
        """Return where the state of the last start at or before each of [B] rows is kept."""
        return (index % self._num_envs).add_(index // (self._period * self._num_envs), alpha=self._num_envs)

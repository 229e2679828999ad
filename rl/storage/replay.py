"""N-step replay that stores each frame once, and never leaves its device or changes a shape.

Storage is a ring of [rows, envs] with one cursor per env. A row holds the newest frame of an observation and, once the
agent has acted on it, the action and its outcome. The cursor's row has no action yet. A truncation leaves behind one
row that never gets an action: the final observation, there to be bootstrapped from. So does a step
that is not valid.

    ... sampled ... | n - 1 rows waiting for their future | cursor | stack - 1 rows that lost their past | sampled ...

A row is sampled if and only if it has mass in the sum tree, so there is no rejection loop.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from envs.device.streams import Branches
from envs.observations import Obs, leaves, map_obs, tensor_dtype
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.maths.returns import n_step_return, steps_taken
from rl.storage.spaces import Spaces
from rl.storage.sum_tree import SumTree
from rl.storage.transition import Transition, WithExtras, require_device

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


class _Fields(NamedTuple):
    obs: Obs  # [B, ...].
    action: Tensor  # int64 [B].
    reward: Tensor  # [B], the discounted sum over the k <= n steps taken.
    discount: Tensor  # [B], gamma**k, or 0 after a terminal.
    next_obs: Obs  # [B, ...], k steps later.
    weight: Tensor  # [B], importance weights. The largest is 1.
    slot: Tensor  # int64 [B], for `update_priorities`.


class Batch(WithExtras, _Fields):
    # With action masks, bool [B, A]: those of `obs` and of `next_obs`.
    mask: Tensor | None = None
    next_mask: Tensor | None = None


class Replay:
    """Prioritized replay (Schaul et al., 2016). It is uniform for as long as no priority is updated."""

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
        least_rows = self._stack + n_step + 2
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
        self._acted = _fields(self._outcomes)["acted"]
        self._tree = SumTree(size, device)
        self._size, self._device = size, self._age.device
        # Flat positions that never wrap, so they also tell how much is filled. They start one row before the first.
        self._cursor = torch.arange(-num_envs, 0, device=device)
        # What a step gives the rows that it completes, which is the highest mass so far, and those that it orphans.
        self._new_masses = torch.zeros(2, 2 * num_envs, dtype=torch.int64, device=device)
        self._top_mass = self._new_masses[0].fill_(_UNIT_MASS)
        self._priorities_were_finite = torch.ones((), dtype=torch.bool, device=device)
        self.has_priorities = self.had_importance_exponent = False

        self._branches = Branches(device, 3)
        self._lags = torch.arange(self._stack - 1, -1, -1, device=device)
        self._window = torch.arange(n_step + 1, device=device) * num_envs
        self._powers = discount ** torch.arange(n_step + 1, device=device)
        self._always = torch.ones(num_envs, dtype=torch.bool, device=device)
        self._spare = torch.zeros(num_envs, 2, dtype=torch.uint8, device=device)
        # The rows that a step touches, counted from the cursor. Each pair is for the step's two observations: the
        # final one and the next, which is one row further after a truncation, and otherwise covers the first.
        written, completed, orphaned = 1, 1 - n_step, self._stack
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
        """Store the step taken from the last observation given."""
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

    def sample(self, batch_size: int, *, importance_exponent: Tensor | float = 1.0) -> Batch:
        """Draw one transition from each of `batch_size` equal shares of the mass. Needs n steps to have been added."""
        offsets = torch.rand(batch_size, dtype=torch.float64, device=self._device)
        starts = torch.linspace(0, 1 - 1 / batch_size, batch_size, dtype=torch.float64, device=self._device)
        return self.at_quantiles(starts.add_(offsets, alpha=1 / batch_size), importance_exponent=importance_exponent)

    def at_quantiles(self, quantiles: Tensor, *, importance_exponent: Tensor | float = 1.0) -> Batch:
        """Return the transitions at float64 quantiles of the mass, [B]."""
        index = self._tree.find(quantiles)
        self.had_importance_exponent |= isinstance(importance_exponent, Tensor) or importance_exponent != 1
        window = (index.unsqueeze(1) + self._window).remainder_(self._size)
        outcomes = _fields(self._outcomes[window[:, :-1]])
        terminal, size = outcomes["terminal"], len(index)
        is_taken, last = steps_taken(terminal=terminal, acted=outcomes["acted"])

        def returns() -> tuple[Tensor, Tensor]:
            rewards = outcomes["reward"]
            return n_step_return(rewards, terminal=terminal, is_taken=is_taken, last=last, powers=self._powers)

        def weights() -> Tensor:
            mass = self._tree.leaves[index]
            return (mass.min() / mass) ** importance_exponent

        def observations() -> tuple[Tensor, Obs]:
            later = window[:, 1:].gather(1, last).squeeze(1)
            return later, self._read_observation(torch.cat([index, later]))

        (reward, discount), weight, (later, both) = self._branches.run([returns, weights, observations])
        batch = Batch(
            obs=map_obs(lambda x: x[:size], both),
            action=outcomes["action"][:, 0],
            reward=reward,
            discount=discount,
            next_obs=map_obs(lambda x: x[size:], both),
            weight=weight,
            slot=index,
        )
        return batch if self._masks is None else batch._with(mask=self._masks[index], next_mask=self._masks[later])

    def update_priorities(self, index: Tensor, error: Tensor) -> None:
        """Give sampled rows the priority `error`, [B], before the next `add`. One that is not finite is left out."""
        self.has_priorities = True
        mass = error.detach().pow(self._priority_exponent).mul_(_UNIT_MASS).clamp_(1, _MAX_MASS)
        usable = mass.add(error.detach(), alpha=0) > 0  # 0 times what is not finite is NaN.
        self._priorities_were_finite &= usable.all()
        mass = mass.long().where(usable, self._tree.leaves[index])
        self._tree.set(index, mass)
        self._top_mass.clamp_(min=mass.max())

    def raise_if_faulted(self) -> None:
        """Report a priority that was left out. This waits for the device."""
        if not self._priorities_were_finite:
            raise FloatingPointError("a replay priority was not finite")

    def state_dict(self) -> dict[str, Tensor]:
        """Return the small part of the state. The rest is `filled_rows`."""
        return {"cursor": self._cursor, "top_mass": self._top_mass[0].clone()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore the small part. Then write into `filled_rows` and call `rebuild`."""
        self._cursor.copy_(state["cursor"])
        self._top_mass.copy_(state["top_mass"])

    def filled_rows(self) -> dict[str, Tensor]:
        """Return views of all storage that has been written."""
        filled = int(self._cursor.max()) + 1
        columns = {
            **leaves(self._frames, "frame"),
            "age": self._age,
            **_fields(self._outcomes),
            "mass": self._tree.leaves,
            **({} if self._masks is None else {"mask": self._masks}),
        }
        return {name: column[:filled] for name, column in columns.items()}

    def rebuild(self) -> None:
        """Make sampling follow the masses written through `filled_rows`."""
        self._tree.rebuild()

    def _advance(self, positions: Tensor) -> Tensor:
        """Move the cursor, given the [7, N] positions that a step touches, and return them as indices."""
        self._cursor.copy_(positions[2])
        return positions.remainder_(self._size)

    def _write_observation(self, index: Tensor, obs: Obs, age: Tensor) -> None:
        map_obs(
            lambda frames, new: frames.index_copy_(0, index, new[:, -1] if self._stacked else new), self._frames, obs
        )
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
        self._tree.set(changed, self._acted[changed] * self._new_masses.flatten())


def _fields(outcomes: Tensor) -> dict[str, Tensor]:
    """Return views, each [...], of records [..., bytes]."""
    return {name: outcomes[..., place].view(dtype).squeeze(-1) for name, (place, dtype) in _OUTCOME.items()}


def bytes_per_transition(spaces: Spaces) -> int:
    return spaces.obs_bytes // (spaces.frame_stack or 1) + _BYTES_BESIDE_FRAME + spaces.masked * spaces.num_actions

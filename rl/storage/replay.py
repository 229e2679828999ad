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

from envs.observations import Obs, leaves, map_obs, tensor_dtype
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.maths.returns import n_step_return
from rl.storage.spaces import Spaces
from rl.storage.sum_tree import SumTree
from rl.storage.transition import Transition, require_device

# Masses are fixed-point numbers. The ceiling keeps the total of 2**28 rows within int64.
_UNIT_MASS = 2**20
_MAX_MASS = 2**34
_BYTES_BESIDE_FRAME = 8 + 4 + 1 + 1 + 4 + 8  # action, reward, terminal, acted, age, mass


class Batch(NamedTuple):
    obs: Obs  # [B, ...].
    action: Tensor  # int64 [B].
    reward: Tensor  # [B], the discounted sum over the k <= n steps taken.
    discount: Tensor  # [B], gamma**k, or 0 after a terminal.
    next_obs: Obs  # [B, ...], k steps later.
    weight: Tensor  # [B], importance weights. The largest is 1.
    slot: Tensor  # int64 [B], for `update_priorities`.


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
        self.n_step, self._discount, self._priority_exponent = n_step, discount, priority_exponent
        least_rows = self._stack + n_step + 2
        if self._rows < least_rows:
            raise UserError(
                f"replay.capacity={capacity} leaves each of {num_envs} envs {self._rows} transitions, but a stack of "
                f"{self._stack} with {n_step}-step returns needs {least_rows}. "
                f"Raise it to {least_rows * num_envs} or more, or lower env.num_envs."
            )
        size = self._rows * num_envs
        require_memory(
            size * (spaces.obs_bytes // self._stack + _BYTES_BESIDE_FRAME),
            device,
            what=f"replay.capacity={capacity}",
            remedy="Lower replay.capacity.",
        )
        # Flat, with the transition of env e in row r at r * num_envs + e: a part-filled replay is then a prefix.
        self._frames = map_obs(
            lambda leaf: torch.zeros(size, *leaf.shape[self._stacked :], dtype=tensor_dtype(leaf), device=device),
            spaces.obs,
        )
        self._age = torch.zeros(size, dtype=torch.int32, device=device)  # Earlier frames of the episode, up to a stack.
        self._action = torch.zeros(size, dtype=torch.int64, device=device)
        self._reward = torch.zeros(size, device=device)
        self._terminal = torch.zeros(size, dtype=torch.bool, device=device)
        self._acted = torch.zeros(size, dtype=torch.bool, device=device)
        self._tree = SumTree(size, device)
        self._size, self._device = size, self._age.device
        # Flat positions that never wrap, so they also tell how much is filled. They start one row before the first.
        self._cursor = torch.arange(-num_envs, 0, device=device)
        self._top_mass = torch.full((), _UNIT_MASS, device=device)
        self._saw_bad_priority = torch.zeros((), dtype=torch.bool, device=device)
        self._lags = torch.arange(self._stack - 1, -1, -1, device=device)
        self._window = torch.arange(n_step, device=device) * num_envs

    def begin(self, obs: Obs) -> None:
        """Start a new episode in every env. An episode under way ends as if truncated."""
        require_device(self._device, obs=obs)
        self._cursor += self._num_envs
        self._write_observation(self._cursor, obs, torch.zeros_like(self._cursor, dtype=torch.int32))
        self._move_sampled_range(self._cursor)

    def add(self, step: Transition) -> None:
        """Store the step taken from the last observation given."""
        require_device(self._device, **step._asdict())
        here = self._cursor % self._size
        self._action.scatter_(0, here, step.action)
        self._reward.scatter_(0, here, step.reward)
        self._terminal.scatter_(0, here, step.terminal)
        self._acted.scatter_(0, here, True if step.valid is None else step.valid)
        age = (self._age[here] + 1).clamp(max=self._stack - 1)
        # Without a truncation, the second write covers the first.
        following = self._cursor + self._num_envs
        self._write_observation(following, step.final_obs, age)
        self._cursor.copy_(following + (step.reset & ~step.terminal) * self._num_envs)
        self._write_observation(self._cursor, step.next_obs, age * ~step.reset)
        self._move_sampled_range(following)

    def sample(self, batch_size: int, *, importance_exponent: Tensor | float = 1.0) -> Batch:
        """Draw one transition from each of `batch_size` equal shares of the mass. Needs n steps to have been added."""
        offsets = torch.rand(batch_size, dtype=torch.float64, device=self._device)
        index = self._tree.find((offsets + torch.arange(batch_size, device=self._device)) / batch_size)
        window = (index.unsqueeze(1) + self._window) % self._size
        reward, discount, steps = n_step_return(
            self._reward[window], terminal=self._terminal[window], acted=self._acted[window], discount=self._discount
        )
        mass = self._tree.leaves[index]
        return Batch(
            obs=self._read_observation(index),
            action=self._action[index],
            reward=reward,
            discount=discount,
            next_obs=self._read_observation((index + steps * self._num_envs) % self._size),
            weight=(mass.min() / mass) ** importance_exponent,
            slot=index,
        )

    def update_priorities(self, index: Tensor, error: Tensor) -> None:
        """Give sampled rows the priority `error`, [B], before the next `add`. One that is not finite is left out."""
        mass = (error**self._priority_exponent * _UNIT_MASS).round()
        usable = mass.isfinite() & error.isfinite()
        self._saw_bad_priority |= ~usable.all()
        mass = mass.where(usable, 0.0).clamp(1, _MAX_MASS).long().where(usable, self._tree.leaves[index])
        self._tree.set(index, mass)
        self._top_mass.clamp_(min=mass.max())

    def raise_if_faulted(self) -> None:
        """Report a priority that was left out. This waits for the device."""
        if self._saw_bad_priority:
            raise FloatingPointError("a replay priority was not finite")

    def state_dict(self) -> dict[str, Tensor]:
        """Return the small part of the state. The rest is `filled_rows`."""
        return {"cursor": self._cursor, "top_mass": self._top_mass}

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
            "action": self._action,
            "reward": self._reward,
            "terminal": self._terminal,
            "acted": self._acted,
            "mass": self._tree.leaves,
        }
        return {name: column[:filled] for name, column in columns.items()}

    def rebuild(self) -> None:
        """Make sampling follow the masses written through `filled_rows`."""
        self._tree.rebuild()

    def _write_observation(self, position: Tensor, obs: Obs, age: Tensor) -> None:
        index = position % self._size
        map_obs(
            lambda frames, new: frames.index_copy_(0, index, new[:, -1] if self._stacked else new), self._frames, obs
        )
        self._age.scatter_(0, index, age)
        self._acted.scatter_(0, index, False)

    def _read_observation(self, index: Tensor) -> Obs:
        if not self._stacked:
            return map_obs(lambda frames: frames.index_select(0, index), self._frames)
        lags = self._lags.minimum(self._age[index].unsqueeze(1))
        rows = (index.unsqueeze(1) - lags * self._num_envs) % self._size
        return map_obs(lambda frames: frames.index_select(0, rows.flatten()).unflatten(0, rows.shape), self._frames)

    def _move_sampled_range(self, first_written: Tensor) -> None:
        """Account for the one or two rows from `first_written` to the cursor."""
        written = torch.cat([first_written, self._cursor])
        completed = (written - self.n_step * self._num_envs) % self._size
        orphaned = (written + (self._stack - 1) * self._num_envs) % self._size
        mass = torch.cat([self._acted[completed] * self._top_mass, torch.zeros_like(orphaned)])
        self._tree.set(torch.cat([completed, orphaned]), mass)

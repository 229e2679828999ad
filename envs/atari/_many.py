"""Several games in one batch."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch import Tensor

from envs.atari._env import AtariEnv, _repeated
from envs.atari._resets import mask_of, seeds_of
from envs.atari.games.setup import check_count
from envs.atari.kernel.layout import Phase
from envs.atari.runtime import snapshots
from envs.device.streams import Branches

_SHARED = (
    *("action_names", "frameskip", "frame_stack", "repeat_prob", "render_mode", "metadata"),
    *("single_observation_space", "single_action_space"),
)


class ManyGames(AtariEnv):
    """What `AtariEnv` makes of a list of games: an env for each, and all write into the same results."""

    def __init__(
        self,
        game: Sequence[str | os.PathLike[str]],
        num_envs: int = 1,
        device: str | torch.device = "cpu",
        **settings: Any,
    ) -> None:
        self.num_envs = check_count("num_envs", num_envs, 1, 2**20)
        if not game or num_envs % len(game):
            raise ValueError(f"num_envs={num_envs} must be a multiple of the number of games, which is {len(game)}.")
        if settings.pop("full_action_space", None) is False or settings.get("rules") is not None:
            raise ValueError("A list of games has all 18 actions and takes no rules. Leave those arguments out.")
        self._size = num_envs // len(game)
        self._blocks = [AtariEnv(each, self._size, device, full_action_space=True, **settings) for each in game]
        heights = {block.game: block.single_observation_space.shape for block in self._blocks}
        if len(set(heights.values())) > 1:
            raise ValueError(f"These games' pictures differ in size: {heights}. Use rescale=True.")

        vars(self).update({name: getattr(self._blocks[0], name) for name in _SHARED})
        self.tasks = tuple(block.game for block in self._blocks)
        self.game = "+".join(self.tasks)
        self.truncation_gap = min(block.truncation_gap for block in self._blocks)
        self.observation_space = _repeated(self.single_observation_space, num_envs)  # type: ignore[arg-type]
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.to(self._blocks[0].device)

    @property
    def ram(self) -> Tensor:
        return torch.cat([block.ram for block in self._blocks])

    @property
    def translated(self) -> bool:
        """Whether every ROM now runs as native code."""
        return all(block.translated for block in self._blocks)

    def reset(
        self, *, seed: int | Sequence[int] | Tensor | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        seeds = None if seed is None else seeds_of(seed, self.num_envs)
        where = mask_of(options, self.num_envs, self.device)
        results = [
            block.reset(seed=seeds and seeds[rows], options=options and {"reset_mask": where[rows]})
            for block, rows in zip(self._blocks, self._rows(), strict=True)
        ]
        return torch.cat([obs for obs, _ in results]), {"lives": torch.cat([info["lives"] for _, info in results])}

    def expect_steps(self, steps: int | None) -> None:
        for block in self._blocks:
            block.expect_steps(steps)

    def render(self) -> Tensor:  # type: ignore[override]
        """A shorter picture gets black rows below it."""
        screens = [block.render() for block in self._blocks]
        height = max(screen.shape[1] for screen in screens)
        return torch.cat([torch.nn.functional.pad(each, (0, 0, 0, 0, 0, height - each.shape[1])) for each in screens])

    def snapshot(self, indices: snapshots.Indices = None) -> dict[str, Tensor]:
        """Envs of one game give an ordinary snapshot. Otherwise there is one for each game, under keys such as
        `0/states`, and `0/places` says which of the envs it holds."""
        rows = snapshots.rows_of(indices, self.num_envs)
        groups = [(self._blocks[number], places, rows[places] % self._size) for number, places in self._groups(rows)]
        if len(groups) <= 1:
            return groups[0][0].snapshot(groups[0][2]) if groups else self._blocks[0].snapshot(rows)
        parts = [block.snapshot(own) | {"places": places} for block, places, own in groups]
        return {f"{number}/{name}": tensor for number, part in enumerate(parts) for name, tensor in part.items()}

    def restore(self, snapshot: Mapping[str, Tensor], indices: snapshots.Indices = None) -> Tensor:
        if indices is not None:
            self._check_started()
        rows, puts = snapshots.rows_of(indices, self.num_envs), []
        for part, slots in _parts_and_slots(snapshot, rows):
            for number, places in self._groups(slots):
                is_one = isinstance(part, Mapping) and len(part.get("states", ())) == 1
                own = part if is_one or len(places) == len(slots) else snapshots.select(part, places, len(slots))
                puts.append((self._blocks[number], own, slots[places] % self._size))
        for block, own, slots in puts:
            snapshots.check(block._consoles, own, slots)
        for block, own, slots in puts:
            snapshots.put(block._consoles, own, slots)
            block._started = True
        return self._obs()

    def to(self, device: str | torch.device) -> Self:
        for block in self._blocks:
            block.to(device)
        self.device = self._blocks[0].device
        self._branches = Branches(self.device, len(self._blocks))
        return self

    def raise_if_faulted(self) -> None:
        for block in self._blocks:
            block.raise_if_faulted()

    @property
    def _fires(self) -> bool:
        return any(block._fires for block in self._blocks)

    def _obs(self) -> Tensor:
        return torch.cat([block._consoles.stacks for block in self._blocks])

    def _lives(self) -> Tensor:
        return torch.cat([block._lives() for block in self._blocks])

    def _play(self, inputs: dict[str, Tensor], *, restart: bool) -> dict[str, Tensor]:
        # A block would refuse only its own, after those before it had played.
        if self.device.type == "cpu" and not all(map(self._are_in_range, inputs.values())):
            raise IndexError
        results = self._blocks[0]._consoles.new_results(Phase.PLAY | Phase.OBSERVE, self.num_envs)
        parts = {name: tensor.chunk(len(self._blocks)) for name, tensor in (inputs | results).items()}

        def play(number: int, block: AtariEnv) -> None:
            block._play({name: part[number] for name, part in parts.items()}, restart=restart)

        self._each(play)
        return results

    def _restart(self, where: Tensor) -> None:
        for block, rows in zip(self._blocks, self._rows(), strict=True):
            block._restart(where[rows])

    def _serve(self, where: Tensor) -> dict[str, Tensor]:
        served = [
            block._serve(where[rows] & block._fires) for block, rows in zip(self._blocks, self._rows(), strict=True)
        ]
        return {name: torch.cat([each[name] for each in served]) for name in served[0]}

    def _are_in_range(self, actions: Tensor) -> bool:
        values = np.from_dlpack(actions)
        return 0 <= values.min() <= values.max() < len(self.action_names)

    def _check_started(self) -> None:
        for block in self._blocks:
            block._check_started()

    def _each(self, work: Callable[[int, AtariEnv], object]) -> None:
        """On a GPU the games run side by side, since one block is far from filling it."""
        self._branches.run([partial(work, number, block) for number, block in enumerate(self._blocks)])

    def _rows(self) -> list[slice]:
        return [slice(start, start + self._size) for start in range(0, self.num_envs, self._size)]

    def _groups(self, rows: Tensor) -> list[tuple[int, Tensor]]:
        """Return each block that has some of `rows`, with their places among them."""
        numbers = rows // self._size
        return [(number, (numbers == number).nonzero()[:, 0]) for number in numbers.unique().tolist()]


def _parts_and_slots(snapshot: Mapping[str, Tensor], rows: Tensor) -> list[tuple[Mapping[str, Tensor], Tensor]]:
    """Return the ordinary snapshots that one consists of, each with the slots that it goes to."""
    if not isinstance(snapshot, Mapping) or "0/places" not in snapshot:
        return [(snapshot, rows)]
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in snapshot.items():
        number, _, name = key.rpartition("/")
        if number:
            parts.setdefault(number, {})[name] = tensor
    if (count := sum(len(part["places"]) for part in parts.values())) != len(rows):
        raise ValueError(f"The snapshot holds {count} envs, for {len(rows)} slots. Pass as many `indices`.")
    return [(part, rows[part["places"].cpu()]) for part in parts.values()]

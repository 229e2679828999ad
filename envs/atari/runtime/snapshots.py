"""Snapshots: copies of chosen envs, as a dict of tensors that `torch.save` can store.

A batch is a list of equal blocks, one for each game. Envs of one game give a plain snapshot. Envs of several give one
for each game, under keys such as `0/states`, and `0/places` says which of the chosen envs that part holds.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from envs.atari.runtime.consoles import Consoles

# Version 1 holds `EnvState` of kernel/batch.h as it is. A change to that struct needs a new version and a migration.
FORMAT_VERSION = 1
_PARTS = ("states", "screens", "stacks")

Indices = int | Sequence[int] | Tensor | None


def take(blocks: list[Consoles], indices: Indices) -> dict[str, Tensor]:
    """Return a snapshot of the envs `indices`, or of all."""
    groups = _by_block(blocks, _rows(blocks, indices))
    snapshot: dict[str, Tensor] = {}
    for number, (block, places, slots) in enumerate(groups):
        # The version and the digest stay on the CPU, so that checking them never waits for a GPU.
        own = {"version": torch.tensor(FORMAT_VERSION), "rom": _rom_digest(block)}
        own |= {part: getattr(block, part).index_select(0, slots.to(block.device)) for part in _PARTS}
        if len(groups) == 1:
            return own
        snapshot |= {f"{number}/{name}": tensor for name, tensor in (own | {"places": places}).items()}
    return snapshot


def put(blocks: list[Consoles], snapshot: Mapping[str, Tensor], indices: Indices) -> None:
    """Copy a snapshot's envs into the slots `indices`; a single env goes into all of them. An error changes nothing."""
    if len(blocks) == 1 and _has_several_games(snapshot):
        raise ValueError("The snapshot is of several games. Take one of the envs of this game alone.")
    copies = []
    for plain, rows in _plain_snapshots(snapshot, _rows(blocks, indices)):
        for block, places, slots in _by_block(blocks, rows):
            _check(plain, block, len(rows))
            for part in _PARTS:
                saved = plain[part] if len(plain[part]) == 1 else plain[part][places]
                copies.append((getattr(block, part), slots, saved))
    for target, slots, saved in copies:
        target[slots] = saved.to(target.device)


def rows_of(indices: Indices, count: int, device: torch.device | str = "cpu") -> Tensor:
    """Return `indices` into a batch of `count` as an int64 tensor."""
    if indices is None:
        return torch.arange(count, device=device)
    rows = torch.as_tensor(indices).reshape(-1)
    if rows.dtype == torch.bool and len(rows) == count:
        rows = rows.nonzero()[:, 0]
    are_integers = rows.dtype != torch.bool and not rows.is_floating_point()
    if len(rows) and (not are_integers or ((rows < -count) | (rows >= count)).any()):
        raise ValueError(f"indices must be integers below {count}, or a mask of that length, not {indices!r}.")
    return rows.to(device, torch.int64) % count


def _rows(blocks: list[Consoles], indices: Indices) -> Tensor:
    """Only several blocks need the rows on the host, to sort them by block."""
    return rows_of(indices, len(blocks) * blocks[0].count, blocks[0].device if len(blocks) == 1 else "cpu")


def _by_block(blocks: list[Consoles], rows: Tensor) -> list[tuple[Consoles, Any, Tensor]]:
    """Return each block that has some of `rows`, with their places among `rows` and their slots in the block."""
    if len(blocks) == 1 or not len(rows):
        return [(blocks[0], slice(None), rows)]
    numbers, slots = rows // blocks[0].count, rows % blocks[0].count
    return [(blocks[n], (numbers == n).nonzero()[:, 0], slots[numbers == n]) for n in numbers.unique().tolist()]


def _has_several_games(snapshot: object) -> bool:
    return isinstance(snapshot, Mapping) and "0/places" in snapshot


def _plain_snapshots(snapshot: Mapping[str, Tensor], rows: Tensor) -> list[tuple[Mapping[str, Tensor], Tensor]]:
    """Split a snapshot by game. Each part comes with the rows that it goes to."""
    if not _has_several_games(snapshot):
        return [(snapshot, rows)]
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in snapshot.items():
        number, _, name = key.rpartition("/")
        if number:  # A wrapper's own keys have none.
            parts.setdefault(number, {})[name] = tensor
    if (count := sum(len(part["places"]) for part in parts.values())) != len(rows):
        raise ValueError(f"The snapshot holds {count} envs, for {len(rows)} slots. Pass as many `indices`.")
    return [(part, rows[part["places"].cpu()]) for part in parts.values()]


def _check(snapshot: Mapping[str, Tensor], block: Consoles, slots: int) -> None:
    """Refuse a plain snapshot that does not fit `block`, or so many slots."""
    keys = ("version", "rom", *_PARTS)
    if not isinstance(snapshot, Mapping) or not all(isinstance(snapshot.get(key), Tensor) for key in keys):
        raise ValueError(f"This is no snapshot: one from `env.snapshot()` is a dict of the tensors {keys}.")
    if (version := snapshot["version"].tolist()) != FORMAT_VERSION:
        raise ValueError(f"The snapshot has format {version}, and this release reads {FORMAT_VERSION}. Upgrade it.")
    if snapshot["rom"].tolist() != _rom_digest(block).tolist():
        raise ValueError(f"The snapshot is of another game than {block.setup.rom.name}. Restore it into its own.")
    for part in _PARTS:
        saved, own = snapshot[part], getattr(block, part)
        if saved.shape[1:] != own.shape[1:] or saved.dtype != own.dtype:
            raise ValueError(
                f"The snapshot's {part} are {saved.dtype} {list(saved.shape[1:])}, and this env's {own.dtype} "
                f"{list(own.shape[1:])}. Make the env with the same frame_stack, color_mode and rescale."
            )
        if len(saved) not in (1, slots):
            raise ValueError(f"The snapshot holds {len(saved)} envs, for {slots} slots. Pass as many `indices`.")


def _rom_digest(block: Consoles) -> Tensor:
    return torch.tensor(list(hashlib.sha256(block.setup.rom.image).digest()), dtype=torch.uint8)

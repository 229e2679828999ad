"""Snapshots: copies of chosen envs, as a dict of tensors that `torch.save` can store."""

import hashlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from envs.atari.runtime.consoles import Consoles

# Version 1 holds `EnvState` of kernel/batch.h as it is. A change to that struct needs a new version and a migration.
FORMAT_VERSION = 1
_PARTS = ("states", "screens", "stacks")

Indices = int | Sequence[int] | Tensor | None


def take(consoles: Consoles, indices: Indices) -> dict[str, Tensor]:
    rows = rows_of(indices, consoles.count, consoles.device)
    # The label stays on the CPU, so that checking it never waits for a GPU.
    label = {"version": torch.tensor(FORMAT_VERSION), "rom": _rom_digest(consoles)}
    return label | {part: getattr(consoles, part).index_select(0, rows) for part in _PARTS}


def put(consoles: Consoles, snapshot: Mapping[str, Tensor], indices: Indices) -> None:
    """Copy a snapshot's envs into the slots `indices`; a single env goes into all of them. An error changes nothing."""
    rows = check(consoles, snapshot, indices)
    for part in _PARTS:
        getattr(consoles, part)[rows] = snapshot[part].to(consoles.device)


def select(snapshot: Mapping[str, Tensor], places: Tensor, count: int) -> Mapping[str, Tensor]:
    """Return some envs of a snapshot that should hold `count`."""
    if not isinstance(snapshot, Mapping) or len(snapshot.get("states", ())) != count:
        raise ValueError(f"This is no snapshot of one env or of {count}, as there are slots.")
    return {**snapshot, **{part: snapshot[part][places] for part in _PARTS}}


def check(consoles: Consoles, snapshot: Mapping[str, Tensor], indices: Indices) -> Tensor:
    """Refuse what `put` cannot take. Returns the slots."""
    if isinstance(snapshot, Mapping) and "0/places" in snapshot:
        raise ValueError("The snapshot is of several games. Take one of the envs of this game alone.")
    keys = ("version", "rom", *_PARTS)
    if not isinstance(snapshot, Mapping) or not all(isinstance(snapshot.get(key), Tensor) for key in keys):
        raise ValueError(f"This is no snapshot: one from `env.snapshot()` is a dict of the tensors {keys}.")
    if (version := snapshot["version"].tolist()) != FORMAT_VERSION:
        raise ValueError(f"The snapshot has format {version}, and this release reads {FORMAT_VERSION}. Upgrade it.")
    if snapshot["rom"].tolist() != _rom_digest(consoles).tolist():
        raise ValueError(
            f"The snapshot is of another game. Restore it into an env of that, not {consoles.setup.rom.name}."
        )
    rows = rows_of(indices, consoles.count, consoles.device)
    for part in _PARTS:
        saved, own = snapshot[part], getattr(consoles, part)
        if saved.shape[1:] != own.shape[1:] or saved.dtype != own.dtype:
            raise ValueError(
                f"The snapshot's {part} are {saved.dtype} {list(saved.shape[1:])}, and this env's {own.dtype} "
                f"{list(own.shape[1:])}. Make the env with the same frame_stack, color_mode and rescale."
            )
        if len(saved) not in (1, len(rows)):
            raise ValueError(f"The snapshot holds {len(saved)} envs, for {len(rows)} slots. Pass as many `indices`.")
    return rows


def _rom_digest(consoles: Consoles) -> Tensor:
    return torch.tensor(list(hashlib.sha256(consoles.setup.rom.image).digest()), dtype=torch.uint8)


def rows_of(indices: Indices, count: int, device: torch.device | str = "cpu") -> Tensor:
    if indices is None:
        return torch.arange(count, device=device)
    rows = torch.as_tensor(indices).reshape(-1)
    if rows.dtype == torch.bool and len(rows) == count:
        rows = rows.nonzero()[:, 0]
    if len(rows) and (
        rows.dtype == torch.bool or rows.is_floating_point() or ((rows < -count) | (rows >= count)).any()
    ):
        raise ValueError(f"indices must be integers below {count}, or a mask of that length, not {indices!r}.")
    return rows.to(device, torch.int64) % count

"""A run's checkpoints: one directory each, holding `state.pt` and the replay's rows in parts.

With several ranks those are rank 0's, and each other rank has the same in a directory `rank_N` within.
"""

import logging
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rl.device.distributed import Ranks
from rl.device.memory import return_freed_host_memory
from rl.errors import EnvError, UserError
from rl.runs.files import DamagedFileError, load_tensors, publish, save_tensors, verify_tensors
from rl.training.trainer import Trainer

FORMAT = 2
# Saving and loading hold a few parts in memory, whatever the size of the replay.
_PART_BYTES = 2**24

_log = logging.getLogger(__name__)


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the finished checkpoints, oldest first."""
    return sorted(path for path in directory.glob("step_*") if re.fullmatch(r"step_\d{12}", path.name))


def save_checkpoint(directory: Path, trainer: Trainer) -> Path:
    """Write a checkpoint of the present step. Older ones are removed only once it is whole."""
    config, ranks = trainer.config.checkpoint, trainer.ranks
    path, scratch = directory / f"step_{trainer.steps:012d}", directory / "partial"
    if ranks.leads:
        shutil.rmtree(scratch, ignore_errors=True)
    if ranks.any(path.exists()):
        return path
    try:
        (own := _own_part(scratch, ranks)).mkdir(parents=True, exist_ok=True)
        parts = _write_rows(own, trainer.replay_rows()) if trainer.replays and config.replay else 0
        state = trainer.state_dict(with_replay=config.replay)
        save_tensors(own / "state.pt", {"format": FORMAT, "ranks": ranks.size, "replay_parts": parts, "trainer": state})
        ranks.wait()
        if not ranks.leads:
            return path
        publish(scratch, path)
    finally:
        if ranks.leads:
            shutil.rmtree(scratch, ignore_errors=True)
    for old in list_checkpoints(directory)[: -config.keep]:
        # Renamed first, so that a kill cannot leave half a checkpoint under a real name.
        shutil.rmtree(old.replace(scratch))
    return path


def restore_checkpoint(directory: Path, trainer: Trainer) -> Path | None:
    """Load the newest intact checkpoint into a new trainer. Returns its path, or None if the run has saved none."""
    damaged: list[Path] = []
    ranks = trainer.ranks
    for path in reversed(ranks.broadcast(list_checkpoints(directory))):
        own, saved = _own_part(path, ranks), None
        try:
            if (count := ranks.broadcast(_count_ranks(path) if ranks.leads else None)) not in (None, ranks.size):
                raise UserError(
                    f"{path} holds the envs and replay of {count} rank(s), and there are {ranks.size} now. "
                    f"Resume it with {count}: torchrun --nproc-per-node={count} train.py resume=..."
                )
            saved = _open(own)
        except DamagedFileError as error:
            _log.warning("Checkpoint %s is damaged: %s.", path.name, error)
        if ranks.any(saved is None) or saved is None:
            damaged.append(path)
            continue
        try:
            trainer.load_state_dict(_migrated(saved), partial(_read_rows, _part_paths(own, saved)))
        except (KeyError, ValueError, RuntimeError, DamagedFileError) as error:
            if isinstance(error, torch.OutOfMemoryError | EnvError):
                raise
            raise UserError(
                f"{path} does not fit the run's config.yaml. If that was edited, undo the edit. The cause: {error}"
            ) from error
        for bad in damaged if ranks.leads else ():
            # Kept for inspection, under a name that frees the step for a new checkpoint.
            shutil.rmtree(bad.with_suffix(".damaged"), ignore_errors=True)
            bad.replace(bad.with_suffix(".damaged"))
        return path
    if damaged:
        raise UserError(f"Every checkpoint in {directory} is damaged. Restore one from a backup, or start a new run.")
    return None


def _own_part(checkpoint: Path, ranks: Ranks) -> Path:
    return checkpoint if ranks.leads else checkpoint / f"rank_{ranks.rank}"


def _count_ranks(checkpoint: Path) -> int | None:
    """Return how many ranks wrote a checkpoint, or None if it is too damaged to tell."""
    try:
        return _open_state(checkpoint)["ranks"]
    except DamagedFileError:
        return None


def _open(path: Path) -> dict[str, Any]:
    """Return the contents of `state.pt`, once every file of the checkpoint has passed its checksums."""
    saved = _open_state(path)
    for part in _part_paths(path, saved):
        verify_tensors(part)
    return saved


def _open_state(path: Path) -> dict[str, Any]:
    verify_tensors(path / "state.pt")
    saved = load_tensors(path / "state.pt")
    if not isinstance(saved, dict) or "format" not in saved:
        raise DamagedFileError(f"{path / 'state.pt'} is some other file")
    if (found := saved["format"]) not in range(1, FORMAT + 1):
        raise UserError(f"{path} has format {found}, and this version reads 1 to {FORMAT}. Upgrade resident-rl.")
    return saved


def _migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the trainer's state in this version's format, in which an agent's parts have their attributes' names."""
    state = saved["trainer"]
    if saved["format"] == 1:
        agent = state["agent"]
        agent["policy"] = agent.pop("network")
        if ring := agent.pop("ring", None):
            ring["notes"] = ring.pop("log_prob")
            agent["rollout"] = ring
        replay = state.pop("replay")
        state["replays"] = {} if replay is None else {"replay": replay}
    return state


def _part_path(checkpoint: Path, number: int) -> Path:
    return checkpoint / f"replay_{number:05d}.pt"


def _part_paths(checkpoint: Path, saved: dict[str, Any]) -> list[Path]:
    return [_part_path(checkpoint, number) for number in range(saved["replay_parts"])]


def _write_rows(checkpoint: Path, columns: dict[str, Tensor]) -> int:
    rows_per_part = max(1, _PART_BYTES // sum(column[0].nbytes for column in columns.values()))
    starts = range(0, max(map(len, columns.values())), rows_per_part)
    for number, start in enumerate(starts):
        # Copies, because saving a view writes all of its storage.
        part = {name: column[start : start + rows_per_part].to("cpu", copy=True) for name, column in columns.items()}
        save_tensors(_part_path(checkpoint, number), part)
        return_freed_host_memory()
    return len(starts)


def _read_rows(parts: list[Path], columns: dict[str, Tensor]) -> None:
    filled = dict.fromkeys(columns, 0)
    for path in parts:
        for name, rows in load_tensors(path).items():
            columns[name][filled[name] : filled[name] + len(rows)] = rows
            filled[name] += len(rows)
        return_freed_host_memory()
    if any(filled[name] != len(column) for name, column in columns.items()):
        raise ValueError("the replay has another capacity")

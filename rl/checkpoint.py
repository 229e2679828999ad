"""A run's checkpoints: one directory each, holding `state.pt` and the replay's rows in parts."""

import logging
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rl.errors import UserError
from rl.files import DamagedFileError, load_tensors, publish, save_tensors, verify_tensors
from rl.trainer import Trainer

FORMAT = 1
# Saving and loading hold a few parts in memory, whatever the size of the replay.
_PART_BYTES = 2**24

_log = logging.getLogger(__name__)


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the finished checkpoints, oldest first."""
    return sorted(path for path in directory.glob("step_*") if re.fullmatch(r"step_\d{12}", path.name))


def save_checkpoint(directory: Path, trainer: Trainer) -> Path:
    """Write a checkpoint of the present step. Older ones are removed only once it is whole."""
    config, replay = trainer.config.checkpoint, trainer.agent.replay
    path, scratch = directory / f"step_{trainer.steps:012d}", directory / "partial"
    if path.exists():
        return path
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir(parents=True)
        parts = _write_rows(scratch, replay.filled_rows()) if replay and config.replay else 0
        state = trainer.state_dict(with_replay=config.replay)
        save_tensors(scratch / "state.pt", {"format": FORMAT, "replay_parts": parts, "trainer": state})
        publish(scratch, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    for old in list_checkpoints(directory)[: -config.keep]:
        # Renamed first, so that a kill cannot leave half a checkpoint under a real name.
        shutil.rmtree(old.replace(scratch))
    return path


def restore_checkpoint(directory: Path, trainer: Trainer) -> Path | None:
    """Load the newest intact checkpoint into a new trainer. Returns its path, or None if the run has saved none."""
    damaged: list[Path] = []
    for path in reversed(list_checkpoints(directory)):
        try:
            saved = _open(path)
        except DamagedFileError as error:
            _log.warning("Checkpoint %s is damaged: %s.", path.name, error)
            damaged.append(path)
            continue
        try:
            trainer.load_state_dict(saved["trainer"], partial(_read_rows, _part_paths(path, saved)))
        except (KeyError, ValueError, RuntimeError, DamagedFileError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise UserError(
                f"{path} does not fit the run's config.yaml. If that was edited, undo the edit. The cause: {error}"
            ) from error
        for bad in damaged:
            # Kept for inspection, under a name that frees the step for a new checkpoint.
            shutil.rmtree(bad.with_suffix(".damaged"), ignore_errors=True)
            bad.replace(bad.with_suffix(".damaged"))
        return path
    if damaged:
        raise UserError(f"Every checkpoint in {directory} is damaged. Restore one from a backup, or start a new run.")
    return None


def _open(path: Path) -> dict[str, Any]:
    """Return the contents of `state.pt`, once every file of the checkpoint has passed its checksums."""
    verify_tensors(path / "state.pt")
    saved = load_tensors(path / "state.pt")
    if not isinstance(saved, dict) or "format" not in saved:
        raise DamagedFileError(f"{path / 'state.pt'} is some other file")
    if saved["format"] != FORMAT:
        raise UserError(f"{path} has format {saved['format']}, and this version reads {FORMAT}. Upgrade resident-rl.")
    for part in _part_paths(path, saved):
        verify_tensors(part)
    return saved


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
    return len(starts)


def _read_rows(parts: list[Path], columns: dict[str, Tensor]) -> None:
    filled = dict.fromkeys(columns, 0)
    for path in parts:
        for name, rows in load_tensors(path).items():
            columns[name][filled[name] : filled[name] + len(rows)] = rows
            filled[name] += len(rows)
    if any(filled[name] != len(column) for name, column in columns.items()):
        raise ValueError("the replay has another capacity")

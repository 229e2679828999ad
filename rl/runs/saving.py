"""Saves a run's policy and checkpoint, and after a failure says what is on the disk."""

import logging
from contextlib import suppress
from pathlib import Path

from rl.files import WriteError, writing
from rl.runs.checkpoint import has_lost_replay, list_checkpoints, save_checkpoint
from rl.runs.run_dir import RunDir
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


class Saver:
    def __init__(self, trainer: Trainer, directory: RunDir) -> None:
        self._trainer, self._directory = trainer, directory
        self._policy_step: int | None = None
        self._failed_step: int | None = None

    def save(self, *, in_a_hurry: bool = False) -> Path:
        """Write the small files first. Each is tried, whatever became of the one before. Returns the checkpoint."""
        self._trainer.require_sound()
        failure = None
        if self._trainer.ranks.leads:
            # This tells a policy whose checkpoint a kill cut short from one whose checkpoints were deleted.
            with suppress(OSError):
                (self._directory.checkpoints / "partial").mkdir(parents=True, exist_ok=True)
        try:
            self._save_policy()
        except WriteError as error:
            failure = error
        try:
            with writing():
                path = save_checkpoint(self._directory.checkpoints, self._trainer, in_a_hurry=in_a_hurry)
        except WriteError as error:
            failure = error
        if failure:
            self._failed_step = self._trainer.steps
            raise failure
        return path

    def rescue(self, *, in_a_hurry: bool = False) -> bool:
        """Save what can be saved after a failure, which this must not hide. Returns whether it wrote a checkpoint."""
        if self._failed_step == self._trainer.steps:
            return False
        try:
            if self._trainer.ranks.size == 1:
                self.save(in_a_hurry=in_a_hurry)
                return True
            # The other ranks are somewhere in an iteration, and cannot join a checkpoint.
            self._trainer.require_sound()
            self._save_policy()
        except Exception as error:
            _log.warning("Step %d could not be saved: %s.", self._trainer.steps, error)
        return False

    def describe(self) -> str:
        """Return sentences on what is on the disk."""
        saved = list_checkpoints(self._directory.checkpoints)
        whole = [path for path in saved if not has_lost_replay(path)]
        parts = [f"Checkpoint {whole[-1].name} is intact."] if whole else []
        if saved and has_lost_replay(saved[-1]):
            use = "passes over it" if whole else "takes it, and refills the replay"
            parts.append(f"Checkpoint {saved[-1].name} has all but the replay; a resume {use}.")
        if self._policy_step is not None:
            parts.append(f"policy.pt has the weights of step {self._policy_step:,}.")
        return " ".join(parts if saved else ["There is no checkpoint yet.", *parts])

    def _save_policy(self) -> None:
        if self._trainer.ranks.leads:
            with writing():
                self._directory.write_policy(self._trainer.weights(), self._trainer.collector.env_record().as_dict())
            self._policy_step = self._trainer.steps

"""The directory that a run writes."""

import dataclasses
import fcntl
import itertools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import yaml
from torch import Tensor

from rl.config.migrations import FORMAT, migrate
from rl.config.sections import Config
from rl.config.yaml_file import read_yaml
from rl.errors import UserError
from rl.runs.files import DamagedFileError, load_tensors, save_tensors, verify_tensors, write_atomically


class RunDir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.config = self.path / "config.yaml"
        self.policy = self.path / "policy.pt"
        self.summary = self.path / "summary.json"

    @classmethod
    def create_under(cls, parent: Path, name: str) -> Self:
        """Make a directory that no other run has, even one started in the same second."""
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                if not path.exists():
                    raise
            else:
                break
        return cls(path)

    def require_unused(self) -> None:
        if self.path.is_file():
            raise UserError(f"run_dir={self.path} is a file. Name a directory.")
        if any(path.exists() for path in (self.config, self.checkpoints, self.policy, self.summary)):
            raise UserError(
                f"run_dir={self.path} already holds a run. Continue it with resume={self.path}, or name another."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system drops the lock with the process, so a kill leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another process is writing {self.path}. Stop it, or wait for it to end.") from None
            yield

    def write_config(self, config: Config) -> None:
        settings = dataclasses.asdict(dataclasses.replace(config, run_dir=None, resume=None))
        write_atomically(self.config, yaml.safe_dump({"format": FORMAT, **settings}, sort_keys=False).encode())

    def read_config(self) -> dict[str, Any]:
        """Return the run's settings as plain data, in this version's format."""
        if not self.config.is_file():
            cause = "has no config.yaml" if self.path.is_dir() else "is not a directory"
            raise UserError(f"{self.path} {cause}. Give the run directory that training printed when it started.")
        settings = read_yaml(self.config)
        if "format" not in settings:
            raise UserError(f"{self.config} has no format, so no run wrote it. To start from it, give config=FILE.")
        migrate(settings, self.config)
        return settings

    def write_policy(self, weights: dict[str, Tensor]) -> None:
        save_tensors(self.policy, weights)

    def read_policy(self) -> dict[str, Tensor]:
        try:
            verify_tensors(self.policy)
            return load_tensors(self.policy)
        except DamagedFileError as error:
            raise UserError(f"{error}. Training writes it with each checkpoint: try resume={self.path}") from error

    def read_summary(self) -> dict[str, Any]:
        """Return the summary, which is empty unless the run has finished."""
        try:
            return json.loads(self.summary.read_bytes()) if self.summary.exists() else {}
        except ValueError as error:
            raise UserError(
                f"{self.summary} is damaged. Delete it, and write it anew with resume={self.path}"
            ) from error

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, (json.dumps(summary, indent=2) + "\n").encode())

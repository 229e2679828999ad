"""The directory that a run writes."""

import itertools
import json
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from rl.config.migrations import FORMAT
from rl.config.sections import Config
from rl.config.stored import read_stored
from rl.config.trust import remember
from rl.config.yaml_file import to_yaml
from rl.errors import UserError
from rl.files import DamagedFileError, load_tensors, save_tensors, verify_tensors, write_atomically
from rl.runs.checkpoint import list_checkpoints
from rl.runs.locks import lock


class RunDir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.config = self.path / "config.yaml"
        self.policy = self.path / "policy.pt"
        self.summary = self.path / "summary.json"
        self.env = self.path / "env.pt"
        self._failure = self.path / "failure.txt"

    @property
    def resume_argument(self) -> str:
        """The argument that resumes this run, quoted for a shell."""
        return f"resume={shlex.quote(str(self.path))}"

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
                f"run_dir={self.path} already holds a run. Continue it with {self.resume_argument}, or name another."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock that keeps other processes from writing the run."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock(self.path / ".lock", wait=False))
            except BlockingIOError:
                raise UserError(f"Another process is writing {self.path}. Stop it, or wait for it to end.") from None
            yield

    def can_resume(self) -> bool:
        """Whether training would continue what is here, and not replace it. A kill can cut the first save short."""
        was_saving = (self.checkpoints / "partial").exists()
        has_result = self.summary.exists() or (self.policy.exists() and not was_saving)
        return bool(list_checkpoints(self.checkpoints)) or not has_result

    def saved_steps(self) -> int:
        """Return the step of the summary, or else of the newest checkpoint."""
        saved = [int(path.name.removeprefix("step_")) for path in list_checkpoints(self.checkpoints)]
        return self.read_summary().get("steps") or max(saved, default=0)

    def keep_earlier(self, step: int) -> Path:
        """Copy the run's record and policy aside, before they are replaced."""
        stem = self.path / "earlier" / f"step_{step:012d}"
        names = (stem if attempt == 1 else stem.with_name(f"{stem.name}-{attempt}") for attempt in itertools.count(1))
        (folder := next(name for name in names if not name.exists())).mkdir(parents=True)
        for file in filter(Path.exists, (self.config, self.policy, self.env, self.summary)):
            shutil.copy2(file, folder)
        return folder

    def write_config(self, config: Config) -> None:
        settings = config.as_dict() | {"run_dir": None, "resume": None, "trust_code": False}
        remember(settings)
        write_atomically(self.config, to_yaml({"format": FORMAT, **settings}).encode())

    def read_config(self) -> dict[str, Any]:
        return read_stored(self.path)

    def write_policy(self, weights: dict[str, Tensor], env: dict[str, Any]) -> None:
        save_tensors(self.env, env)
        save_tensors(self.policy, weights)

    def read_policy(self) -> dict[str, Tensor]:
        return self._read_tensors(self.policy)

    def has_policy(self) -> bool:
        """Whether `policy.pt` exists and is intact."""
        try:
            verify_tensors(self.policy)
        except DamagedFileError:
            return False
        return True

    def read_env(self) -> dict[str, Any] | None:
        """Return what the run recorded of its env. See `EnvRecord.as_dict`."""
        return self._read_tensors(self.env) if self.env.exists() else None

    def read_failure(self) -> str | None:
        return self._failure.read_text("utf-8", "replace") if self._failure.exists() else None

    def write_failure(self, cause: str | None) -> None:
        """Note why a job of a sweep failed, if the disk allows. None removes the note."""
        with suppress(OSError):
            if cause is None:
                self._failure.unlink()
            else:
                self.path.mkdir(exist_ok=True)
                self._failure.write_text(cause, "utf-8", "replace")

    def read_summary(self) -> dict[str, Any]:
        """Return the summary, which is empty unless the run has finished."""
        try:
            return json.loads(self.summary.read_bytes()) if self.summary.exists() else {}
        except ValueError as error:
            raise UserError(
                f"{self.summary} is damaged. Delete it, and write it anew with {self.resume_argument}"
            ) from error

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, (json.dumps(summary, indent=2) + "\n").encode())

    def _read_tensors(self, path: Path) -> Any:
        try:
            verify_tensors(path)
            return load_tensors(path)
        except DamagedFileError as error:
            raise UserError(f"{error}. Training writes it with each checkpoint: try {self.resume_argument}") from error

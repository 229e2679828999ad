"""The directory that a sweep writes: a run directory for each job, and a note of each job that was asked for."""

import itertools
import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rl.errors import UserError
from rl.files import write_atomically
from rl.runs.locks import lock
from rl.runs.run_dir import RunDir

FORMAT = 1


class SweepDir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.launcher = self.path / "launcher"  # Hydra's files, and Submitit's logs.
        self._manifest = self.path / "sweep.json"

    def plan(self, names: list[str]) -> None:
        """Note jobs, beside those of earlier commands, so that a report can tell which never started."""
        self.launcher.mkdir(parents=True, exist_ok=True)
        with lock(self.launcher / "plan.lock", wait=True):
            manifest = {"format": FORMAT, "runs": sorted({*self._planned(), *names})}
            write_atomically(self._manifest, (json.dumps(manifest, indent=2) + "\n").encode())

    def runs(self) -> list[RunDir]:
        """Return every run that was planned or is here."""
        names = {*self._planned(), *(config.parent.name for config in self.path.glob("*/config.yaml"))}
        return [RunDir(self.path / name) for name in sorted(names)]

    @contextmanager
    def slot(self, *, otherwise: int) -> Iterator[int]:
        """Hold the lowest number that no other job of this sweep holds on this machine, if there are locks."""
        for number in itertools.count():
            with ExitStack() as stack:
                try:
                    is_held = stack.enter_context(
                        lock(self.launcher / f"slot-{socket.gethostname()}-{number}.lock", wait=False)
                    )
                except BlockingIOError:
                    continue
                yield number if is_held else otherwise
                return

    def _planned(self) -> list[str]:
        if not self._manifest.exists():
            return []
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if manifest["format"] != FORMAT:
                raise UserError(f"{self._manifest} has format {manifest['format']}. Upgrade resident-rl.")
            return list(manifest["runs"])
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{self._manifest} is damaged. Delete it, and run the sweep again.") from error

"""The directory that a sweep writes: a run directory for each job, and `sweep.json`, which lists the jobs."""

import functools
import itertools
import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rl.config.yaml_file import read_yaml
from rl.errors import UserError
from rl.files import write_atomically
from rl.runs.locks import lock
from rl.runs.run_dir import RunDir

FORMAT = 2


class SweepDir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.launcher = self.path / "launcher"  # Hydra's files, and Submitit's logs.
        self._manifest = self.path / "sweep.json"

    def plan(self, names: list[str]) -> None:
        """List jobs, beside those of earlier commands, so that a report can tell which never started."""
        self.launcher.mkdir(parents=True, exist_ok=True)
        with lock(self.launcher / "plan.lock", wait=True):
            old = self._read()
            if old["format"] == 1:
                # It may name a job that has not begun after its arguments. That job now gets its present name.
                stems = set(map(stem_of, names))
                old["runs"] = [name for name in old["runs"] if stem_of(name) not in stems]
            manifest = {
                "format": FORMAT,
                "runs": sorted({*old["runs"], *names}),
                "earlier_formats": self.earlier_formats,
            }
            write_atomically(self._manifest, (json.dumps(manifest, indent=2) + "\n").encode())

    @functools.cached_property
    def earlier_formats(self) -> dict[str, int]:
        """The jobs that an earlier release began, each with its config's format then. A resume rewrites that file."""
        if (manifest := self._read())["format"] == FORMAT:
            return manifest.get("earlier_formats", {})
        # Format 1 did not list them. Their configs still tell, since a sweep writes format 2 before any job runs.
        configs = {file.parent.name: read_yaml(file) for file in self.path.glob("*/config.yaml")}
        # Null masks in format 3 mark a run that began before it.
        return {name: 2 if each["agent"].get("action_masks") is None else 3 for name, each in configs.items()}

    def runs(self) -> list[RunDir]:
        """Return every run that was planned or is here."""
        names = {*self._read()["runs"], *(config.parent.name for config in self.path.glob("*/config.yaml"))}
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

    def _read(self) -> dict[str, Any]:
        if not self._manifest.exists():
            return {"format": FORMAT, "runs": []}
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if manifest["format"] not in (1, FORMAT):
                raise UserError(f"{self._manifest} has format {manifest['format']}. Upgrade resident-rl.")
            manifest["runs"] = list(manifest["runs"])
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{self._manifest} is damaged. Delete it, and run the sweep again.") from error
        return manifest


def stem_of(name: str) -> str:
    """Return a job's agent, task and seed: its directory's name, without the digest."""
    return name.rpartition("-")[0]

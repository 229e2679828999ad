"""Which directory each job of a sweep has. A job is its resolved settings, however they were written."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from envs.atari import game_id
from rl.cli.settings import load_config, read_arguments
from rl.config.agent_file import is_agent_file
from rl.config.compose import apply
from rl.config.env_sections import AtariConfig
from rl.config.identity import essential
from rl.config.migrations import ADDED_KEYS
from rl.config.sections import Config
from rl.errors import UserError
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir
from rl.runs.wiring import task_name


@dataclass(frozen=True)
class Job:
    arguments: list[str]
    config: Config
    method: str  # A digest of its settings, but for its length.

    @classmethod
    def of(cls, arguments: list[str], *, has_gpu: bool | None = None) -> Self:
        config = load_config(arguments, has_gpu=has_gpu)
        return cls(arguments, config, _method(config))

    @property
    def digest(self) -> str:
        return _digest([self.method, self.config.total_steps])

    @property
    def stem(self) -> str:
        return re.sub(r"[^\w.-]", "_", f"{self.config.agent.name}-{task_name(self.config)}-seed{self.config.seed}")


def find_sweep(parent: Path, jobs: list[Job]) -> SweepDir:
    """Return the directory that these jobs had before, whatever their length, or else a new one."""
    own = SweepDir(parent / f"sweep-{_digest(sorted({job.method for job in jobs}))}")
    by_stem = _by_stem(jobs)
    for sweep in [] if own.path.exists() else map(SweepDir, sorted(parent.glob("sweep-*"))):
        with suppress(UserError):  # Another sweep's damage is no concern of this one.
            runs = sweep.runs()
            if {_stem(run) for run in runs} != by_stem.keys():
                continue
            begun = [run for run in runs if run.config.exists()]
            if begun and all(any(_stored_length(run, job) for job in by_stem[_stem(run)]) for run in begun):
                return sweep
    return own


def sweep_of_arguments(parent: Path, arguments: list[str]) -> SweepDir:
    """For a sweeper that chooses its jobs as it goes."""
    return SweepDir(parent / f"sweep-{_digest(arguments)}")


def name_jobs(sweep: SweepDir, jobs: list[Job]) -> list[str]:
    """Give each job the run that is it, or else the longest that it can continue, or else a new name."""
    runs = defaultdict(list)
    for run in sweep.runs():
        runs[_stem(run)].append(run)
    lengths = [{run.path.name: _stored_length(run, job) for run in runs[job.stem]} for job in jobs]
    names: dict[int, str] = {}
    for number, job in enumerate(jobs):
        if same := [name for name, length in lengths[number].items() if length == job.config.total_steps]:
            names[number] = same[0]
    taken = set(names.values())
    for number, job in enumerate(jobs):
        if number not in names:
            longest_first = sorted(lengths[number], key=lambda name: -(lengths[number][name] or 0))
            continued = [name for name in longest_first if lengths[number][name]]
            planned = [name for name in lengths[number] if name == _name_in_release_1(job)]
            new = (f"{job.stem}-{_digest([job.method, count]) if count else job.method}" for count in itertools.count())
            choices = itertools.chain(continued, planned, new)
            names[number] = next(
                name for name in choices if name not in taken and can_hold(RunDir(sweep.path / name), job)
            )
            taken.add(names[number])
    return [names[number] for number in range(len(jobs))]


def can_hold(run: RunDir, job: Job) -> bool:
    """Whether a directory is free, or is the job, or is a shorter run that the job can continue."""
    if not run.config.exists():
        return True
    length, total = _stored_length(run, job), job.config.total_steps
    return length is not None and (length == total or (length < total and run.can_go_on()))


def _stored_length(run: RunDir, job: Job) -> int | None:
    """Return the `total_steps` of a run that otherwise has the job's settings."""
    if not run.config.exists():
        return None
    settings = run.read_config()
    if settings.get("agent", {}).get("_target_") != job.config.agent._target_:
        return None
    # A run from before there were masks is the same job, and goes on without them.
    if settings["agent"].get("action_masks") is None and "agent.action_masks" not in job.config.typed:
        settings["agent"]["action_masks"] = job.config.agent.action_masks
    try:
        stored = apply(settings, {"agent.search_path": job.config.agent.search_path})
    except UserError:  # It has settings that this job's agent no longer takes.
        return None
    return stored.total_steps if _method(stored) == job.method else None


def _method(config: Config) -> str:
    values = essential(dataclasses.asdict(config))
    del values["total_steps"]
    if isinstance(config.env, AtariConfig):
        values["env.game"] = [_game(game) for game in config.env.games]
    # So that a new key does not rename a job which it leaves as it was.
    for added in ADDED_KEYS:
        if values.get(key := f"{added.section}.{added.key}".lstrip("."), ...) == added.old_value:
            del values[key]
    return _digest(values)


def _game(name: str) -> str:
    with suppress(ValueError):
        return game_id(name)
    return name


def _name_in_release_1(job: Job) -> str:
    """That release named a job after its arguments. Its sweeps may list such a job, not yet begun."""
    config = job.config
    values = read_arguments(job.arguments) | {"env": config.env.name, "seed": config.seed}
    if not is_agent_file(values.get("agent")):
        values["agent"] = config.agent.name
    kept = {key: value for key, value in values.items() if key not in ("device", "threads")}
    return f"{job.stem}-{_digest(kept)}"


def _by_stem(jobs: list[Job]) -> dict[str, list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.stem].append(job)
    return groups


def _stem(run: RunDir) -> str:
    return run.path.name.rpartition("-")[0]


def _digest(value: Any) -> str:
    if isinstance(value, dict):
        value = {
            key: int(each) if isinstance(each, float) and each.is_integer() else each for key, each in value.items()
        }
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]

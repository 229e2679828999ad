"""A sweep: its jobs are checked and named here, and Hydra then launches them. Each job is an ordinary run."""

import dataclasses
import importlib.util
import logging
import shlex
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import ChoiceSweep
from omegaconf import DictConfig, read_write

from envs.device.machine import allotted_cores
from rl.config.arguments import quoted
from rl.config.compose import Command, compose, expand, parse_override, run_app
from rl.config.interpolation import as_written
from rl.config.loading import config_of
from rl.config.yaml_file import to_dict
from rl.device.distributed import Ranks
from rl.errors import UserError, missing_extra
from rl.runs.signals import stop_requests
from rl.runs.sweep_dir import SweepDir
from rl.runs.wiring import require_task
from rl.sweeps.identity import Job, find_sweep, name_jobs, sweep_of_arguments
from rl.sweeps.job import JobError
from rl.sweeps.launch import Launch
from rl.sweeps.search import is_search, require_sound_search, search_defaults
from rl.sweeps.together import Together

# For each `launcher=` that needs a plugin: the plugin's name, and the extra that installs it.
_PLUGINS = {"joblib": ("joblib", "joblib"), "submitit_local": ("submitit", "slurm"), "slurm": ("submitit", "slurm")}

_log = logging.getLogger(__name__)


def first_job(command: Command) -> Command:
    """Return the command with one option of each choice, and with no range. Hydra's own settings are the sweep's."""
    lines = []
    for line, override in zip(command.overrides, map(parse_override, command.overrides), strict=True):
        if override.key_or_group == "launcher":
            _require_plugin(str(override.value()))
        if not override.is_sweep_override():
            lines.append(line)
        elif isinstance(override.value(), ChoiceSweep):
            lines.append(f"{override.get_key_element()}={next(override.sweep_string_iterator())}")
    return dataclasses.replace(command, overrides=tuple(lines))


def run_sweep(command: Command) -> None:
    if Ranks.from_environment().size > 1:
        raise UserError("-m cannot run under torchrun. Give each job one GPU, or start each run with torchrun itself.")
    settings, choices, composed = compose(first_job(command))
    plan, is_together = composed.hydra, choices.get("launcher") == "together"
    if settings.get("resume"):
        raise UserError("resume= is not for sweeps. Name the directory with run_dir=; the same command resumes.")
    for_plugins = ("hydra/", "hydra.launcher", "hydra.callbacks", "hydra.job")
    if is_together and (ignored := [line for line in command.overrides if line.lstrip("+").startswith(for_plugins)]):
        raise UserError(f"{ignored[0]} cannot apply: launcher=together runs its jobs without Hydra. Leave one out.")
    is_on_a_cluster = plan.launcher._target_.endswith(".SlurmLauncher")
    has_gpu = _asks_for_gpus(plan.launcher) if is_on_a_cluster else None
    if not settings.get("run_dir") and (directory := to_dict(plan.sweep)["dir"]) != ".":
        directory = directory.replace("${hydra.", "${hydra:")  # As a setting outside Hydra's own must refer to them.
        command = dataclasses.replace(command, overrides=(*command.overrides, f"run_dir={quoted(directory)}"))

    jobs = _checked_jobs(command, plan.sweeper, has_gpu)
    if is_together and not jobs:
        raise UserError(
            "launcher=together needs a list of jobs, so it cannot serve this sweeper. Use another launcher."
        )
    if is_search(plan.sweeper):
        require_sound_search(command, plan.sweeper, config_of(first_job(command), has_gpu=has_gpu))
    sweep = _directory(command, jobs, has_gpu)
    names = name_jobs(sweep, jobs)
    sweep.plan(names)
    _log.info("Sweep directory: %s", sweep.path)
    launch = Launch(
        command=command,
        directory=sweep.path.resolve(),
        names={job.digest: name for job, name in zip(jobs, names, strict=True)},
        jobs_at_once=_jobs_at_once(plan.launcher, len(jobs)),
        token=None if is_on_a_cluster else sweep.launcher.resolve() / f"running-{uuid.uuid4().hex}",
        has_gpu=has_gpu,
        is_search=is_search(plan.sweeper),
    )
    place = f"hydra.sweep.dir={quoted(as_written(str(sweep.launcher.resolve())))}"
    defaults = search_defaults(plan.sweeper) if launch.is_search else []
    for_hydra = dataclasses.replace(command, overrides=(*command.overrides, place, *defaults))
    _supervise(launch, sweep, Together(launch, jobs).run if is_together else lambda: run_app(for_hydra, ["-m"], launch))
    _log.info("Done. For tables and curves: resident-report %s", shlex.quote(str(sweep.path)))


def _checked_jobs(command: Command, sweeper: DictConfig, has_gpu: bool | None) -> list[Job]:
    """Return every job, or none if the sweeper chooses them as it goes."""
    if not sweeper._target_.endswith(".BasicSweeper"):
        return []
    listed = [f"{key}={value}" for key, value in (sweeper.params or {}).items()]
    jobs = []
    for number, overrides in enumerate(expand(command, [*listed, *command.task_overrides])):
        with read_write(cast(DictConfig, HydraConfig.get())):  # For a value such as ${hydra:job.num}.
            HydraConfig.get().job.num = number
        jobs.append(Job(config_of(command.for_job(overrides), has_gpu=has_gpu)))
        require_task(jobs[-1].config)
    if len({job.digest for job in jobs}) < len(jobs):
        raise UserError(
            "Two jobs of this sweep are the same run. Remove a repeated value, or one that changes no result."
        )
    return jobs


def _directory(command: Command, jobs: list[Job], has_gpu: bool | None) -> SweepDir:
    configs = [job.config for job in jobs] or [config_of(first_job(command), has_gpu=has_gpu)]
    named = {config.run_dir for config in configs}
    if len(named) > 1:
        raise UserError("run_dir differs from job to job. Name one directory: each job gets its own within.")
    if (path := named.pop()) is None:
        return find_sweep(Path("runs"), jobs) if jobs else sweep_of_arguments(Path("runs"), command.overrides)
    sweep = SweepDir(path)
    if (sweep.path / "config.yaml").exists():
        raise UserError(f"run_dir={sweep.path} holds a single run. Name another directory for the sweep.")
    return sweep


def _supervise(launch: Launch, sweep: SweepDir, run_jobs: Callable[[], None]) -> None:
    """Run the jobs, pass a signal on to them, wait until they have saved, and list those that failed."""
    failure: Exception | None = None
    with stop_requests() if launch.token else nullcontext() as requests:
        try:
            if requests and launch.token:
                launch.token.touch()
                requests.on_signal = launch.call_off
            run_jobs()
        except Exception as error:
            failure = error
        finally:
            launch.call_off()
    runs = [run for run in sweep.runs() if not launch.names or run.path.name in launch.names.values()]
    causes = "".join(f"\n  {run.path.name}: {cause}" for run in runs if (cause := run.read_failure()))
    if requests and requests.received:
        _log.info("Stopped. The same command resumes.%s", causes and f" These jobs had failed:{causes}")
        raise KeyboardInterrupt
    if failure:
        silent = (
            "stopped" if isinstance(failure, JobError) else f"not finished, after {type(failure).__name__}: {failure}"
        )
        unfinished = [run for run in runs if not run.summary.exists() and not run.read_failure()]
        causes += "".join(f"\n  {run.path.name}: {silent}" for run in unfinished)
        if isinstance(failure, UserError) and not isinstance(failure, JobError) and not launch.names:
            raise failure  # The sweeper chose settings that are refused, and would do so again.
        raise UserError(
            f"Not every job finished. The same command tries these again:{causes or f' {failure}'}"
        ) from failure
    if causes and launch.is_search:
        _log.warning("These trials failed:%s", causes)


def _require_plugin(launcher: str) -> None:
    if launcher in _PLUGINS:
        plugin, extra = _PLUGINS[launcher]
        if not all(map(importlib.util.find_spec, ["hydra_plugins", f"hydra_plugins.hydra_{plugin}_launcher"])):
            raise missing_extra(f"launcher={launcher}", extra)


def _asks_for_gpus(launcher: DictConfig) -> bool:
    return any(launcher.get(key) for key in ("gpus_per_node", "gpus_per_task")) or "gpu" in str(launcher.get("gres"))


def _jobs_at_once(launcher: DictConfig, jobs: int) -> int:
    """Return how many jobs will share this machine's cores. Under Slurm each has its own."""
    cores = allotted_cores()
    if launcher._target_.endswith(".JoblibLauncher"):
        return max(1, min(jobs or cores, launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs))
    return (jobs or cores) if launcher._target_.endswith(".LocalLauncher") else 1

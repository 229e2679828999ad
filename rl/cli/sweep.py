"""`resident-train -m`. Hydra expands the sweep and launches its jobs; a job is an ordinary run."""

import functools
import importlib.util
import itertools
import logging
import math
import os
import shlex
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from envs.device.machine import allotted_cores
from rl.cli.settings import SWEEP_GROUPS, key_of, load_config, parse_overrides
from rl.config.compose import group_options
from rl.config.yaml_file import as_written
from rl.device.distributed import Ranks
from rl.errors import UserError, suggest
from rl.runs.signals import stop_requests
from rl.runs.sweep_dir import SweepDir
from rl.runs.wiring import require_task
from rl.sweeps.identity import Job, find_sweep, name_jobs, sweep_of_arguments
from rl.sweeps.job import JobError
from rl.sweeps.launch import Launch
from rl.sweeps.together import Together

# The launchers' modules and the extras that bring them.
_PLUGINS = {"joblib": ("joblib", "joblib"), "submitit_local": ("submitit", "slurm"), "slurm": ("submitit", "slurm")}
_MOST_JOBS = 20_000

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    if Ranks.from_environment().size > 1:
        raise UserError("-m cannot run under torchrun. Give each job one GPU, or start each run with torchrun itself.")
    for_hydra, settings, chosen = _sort([each for each in arguments if each not in ("-m", "--multirun")])
    is_together = "launcher=together" in for_hydra
    if is_together and (ignored := [each for each in for_hydra if key_of(each) not in SWEEP_GROUPS]):
        raise UserError(f"{ignored[0]} cannot apply: launcher=together runs its jobs without Hydra. Leave one out.")
    try:
        with hydra.initialize_config_module("conf.multirun", version_base="1.3"):
            plan = hydra.compose("config", for_hydra, return_hydra_config=True).hydra
        is_on_a_cluster = plan.launcher._target_.endswith(".SlurmLauncher")
        has_gpu = _asks_for_gpus(plan.launcher) if is_on_a_cluster else None
        jobs = [_checked(Job.of(each, has_gpu=has_gpu)) for each in _expand(plan.sweeper, settings)]
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(f"Hydra cannot run this sweep: {str(error).strip()}") from error
    if len({job.digest for job in jobs}) < len(jobs):
        raise UserError(
            "Two jobs of this sweep are the same run. Remove a repeated value, or one that changes no result."
        )
    sweep = _directory(chosen, jobs, [*settings, *for_hydra])
    names = name_jobs(sweep, jobs)
    sweep.plan(names)
    _log.info("Sweep directory: %s", sweep.path)

    launch = Launch(
        directory=sweep.path.resolve(),
        names={job.digest: name for job, name in zip(jobs, names, strict=True)},
        jobs_at_once=_at_once(plan.launcher, len(jobs)),
        token=None if is_on_a_cluster else sweep.launcher.resolve() / f"running-{uuid.uuid4().hex}",
        has_gpu=has_gpu,
    )
    with_hydra = functools.partial(_launch_with_hydra, launch, sweep, [*for_hydra, *settings])
    _supervise(launch, sweep, Together(launch, jobs).run if is_together else with_hydra)
    _log.info("Done. For tables and curves: resident-report %s", shlex.quote(str(sweep.path)))


def _supervise(launch: Launch, sweep: SweepDir, run_jobs: Callable[[], None]) -> None:
    """Run the jobs, pass a signal on to them, wait until they have saved, and list those that failed."""
    failure: Exception | None = None
    with stop_requests() if launch.token else nullcontext() as requests:
        try:
            if requests and launch.token:
                launch.token.touch()
                requests.on_signal = launch.call_off
            run_jobs()
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(f"Hydra cannot run this sweep: {str(error).strip()}") from error
        except Exception as error:
            failure = error
        finally:
            launch.call_off()
    runs = [run for run in sweep.runs() if not launch.names or run.path.name in launch.names.values()]
    causes = "".join(f"\n  {run.path.name}: {cause}" for run in runs if (cause := run.read_failure()))
    if requests and requests.received:
        _log.info("Stopped. The same command goes on.%s", causes and f" These jobs had failed:{causes}")
        raise KeyboardInterrupt
    if failure:
        silent = (
            "stopped" if isinstance(failure, JobError) else f"not finished, after {type(failure).__name__}: {failure}"
        )
        unfinished = [run for run in runs if not run.summary.exists() and not run.read_failure()]
        causes += "".join(f"\n  {run.path.name}: {silent}" for run in unfinished)
        raise UserError(
            f"Not every job finished. The same command tries these again:{causes or f' {failure}'}"
        ) from failure


def _launch_with_hydra(launch: Launch, sweep: SweepDir, arguments: list[str]) -> None:
    def task(config: DictConfig) -> float | None:  # Hydra needs a function.
        return launch(config)

    place = QuotedString(as_written(str(sweep.launcher.resolve())), Quote.single).with_quotes()
    # Hydra reads its arguments from `sys.argv`, and lets errors out only if this variable is set.
    sys.argv[1:] = ["-m", *arguments, f"hydra.sweep.dir={place}"]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    hydra.main("pkg://conf.multirun", "config", version_base="1.3")(task)()


def _directory(chosen: str | None, jobs: list[Job], arguments: list[str]) -> SweepDir:
    if chosen is None:
        return find_sweep(Path("runs"), jobs) if jobs else sweep_of_arguments(Path("runs"), arguments)
    if "${" in chosen:
        every = [job.arguments for job in jobs] or [[]]
        resolved = {load_config([*each, f"run_dir={chosen}"]).run_dir for each in every}
        if len(resolved) > 1:
            raise UserError(
                f"run_dir={chosen} differs from job to job. Name one directory: each job gets its own within."
            )
        chosen = str(resolved.pop())
    sweep = SweepDir(chosen)
    if (sweep.path / "config.yaml").exists():
        raise UserError(f"run_dir={sweep.path} holds a single run. Name another directory for the sweep.")
    return sweep


def _sort(arguments: Sequence[str]) -> tuple[list[str], list[str], str | None]:
    """Return Hydra's own arguments, the settings as Hydra must get them, and the sweep's directory if one is named."""
    for_hydra, settings, chosen = [], [], None
    for argument in arguments:
        key, value = key_of(argument), argument.partition("=")[2]
        if key in ("resume", "hydra.sweep.dir"):
            raise UserError(f"{key}= is not for sweeps. Name the directory with run_dir=; the same command resumes.")
        if key == "run_dir" or not value:
            chosen = parse_overrides([argument])[key]  # Which refuses an argument with no value.
        elif key in SWEEP_GROUPS or key.startswith(("hydra.", "hydra/")):
            _require_option(key, value)
            for_hydra.append(argument)
        else:
            # `load_config` judges the keys, and has better messages than Hydra.
            settings.append(f"++{key}={value}")
    return for_hydra, settings, chosen


def _require_option(group: str, option: str) -> None:
    if group in SWEEP_GROUPS and option not in (options := group_options(f"multirun/{group}")):
        raise UserError(f"{group}={option} is not known. {suggest(option, options)}")
    if group == "launcher" and option in _PLUGINS:
        plugin, extra = _PLUGINS[option]
        if not all(map(importlib.util.find_spec, ["hydra_plugins", f"hydra_plugins.hydra_{plugin}_launcher"])):
            raise UserError(f'launcher={option} needs an extra. In the checkout, run: pip install ".[{extra}]"')


def _expand(sweeper: DictConfig, settings: list[str]) -> list[list[str]]:
    """Return each job's arguments, or no jobs if the sweeper chooses them as it goes."""
    if not sweeper._target_.endswith(".BasicSweeper"):
        return []
    listed = [f"{key}={value}" for key, value in (sweeper.params or {}).items()]
    # A key that is given again replaces its earlier values.
    choices = {}
    for override in OverridesParser.create().parse_overrides([*listed, *settings]):
        key = override.get_key_element()
        if override.is_interval_sweep():
            raise UserError(f"{override.input_line} needs a sweeper that samples. List the values, with commas.")
        values = (
            override.sweep_string_iterator() if override.is_sweep_override() else [override.get_value_element_as_str()]
        )
        choices[key] = [f"{key}={value}" for value in itertools.islice(values, _MOST_JOBS + 1)]
    if math.prod(map(len, choices.values())) > _MOST_JOBS:
        raise UserError(f"This sweep has over {_MOST_JOBS:,} jobs. Split it, or check its ranges.")
    return [list(job) for job in itertools.product(*choices.values())]


def _asks_for_gpus(launcher: DictConfig) -> bool:
    return any(launcher.get(key) for key in ("gpus_per_node", "gpus_per_task")) or "gpu" in str(launcher.get("gres"))


def _checked(job: Job) -> Job:
    if job.config.run_dir or job.config.resume:
        raise UserError("A sweep's config= file cannot set run_dir or resume. Give run_dir= on the command line.")
    require_task(job.config)
    return job


def _at_once(launcher: DictConfig, jobs: int) -> int:
    """Return how many jobs will share this machine's cores. Under Slurm each has its own."""
    cores = allotted_cores()
    if launcher._target_.endswith(".JoblibLauncher"):
        return max(1, min(jobs or cores, launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs))
    return (jobs or cores) if launcher._target_.endswith(".LocalLauncher") else 1

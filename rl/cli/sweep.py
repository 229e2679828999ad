"""`resident-train -m`. Hydra expands the sweep and launches its jobs; a job is an ordinary run."""

import dataclasses
import hashlib
import importlib.util
import itertools
import json
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from rl.cli import set_up_process
from rl.cli.settings import load_config, parse_overrides, read_arguments
from rl.cli.train import train
from rl.cli.wiring import require_task, task_name, thread_count
from rl.config.agent_file import is_agent_file
from rl.config.compose import group_options
from rl.config.sections import Config
from rl.device.distributed import Ranks
from rl.errors import UserError, suggest
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir

_SWEEP_GROUPS = ("sweep", "launcher")
# The launchers' modules and the extras that bring them.
_PLUGINS = {"joblib": ("joblib", "joblib"), "submitit_local": ("submitit", "slurm"), "slurm": ("submitit", "slurm")}
# These can change between two commands that mean the same jobs.
_NOT_IDENTITY = ("device", "threads", "env.translate", "agent.search_path")
# The variable that tells each job how many share its cores.
_JOBS_AT_ONCE = "_RESIDENT_RL_JOBS_AT_ONCE"

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    if Ranks.from_environment().size > 1:
        raise UserError("-m cannot run under torchrun. Give each job one GPU, or start each run with torchrun itself.")
    for_hydra, settings, chosen = _sort([each for each in arguments if each not in ("-m", "--multirun")])
    try:
        with hydra.initialize_config_module("conf.multirun", version_base="1.3"):
            plan = hydra.compose("config", for_hydra, return_hydra_config=True).hydra
        jobs = _expand(plan.sweeper, settings)
        names = [_job_name(job, _checked(job)) for job in jobs]
        identity = _digest(sorted(names) or [*settings, *for_hydra])
        directory = SweepDir(chosen or Path("runs") / f"sweep-{identity}")
        if (directory.path / "config.yaml").exists():
            raise UserError(f"run_dir={directory.path} holds a single run. Name another directory for the sweep.")
        if len(set(names)) < len(names):
            raise UserError("Two jobs of this sweep are the same run. Remove a repeated value.")
        directory.plan(names)
        _log.info("Sweep directory: %s", directory.path)
        place = QuotedString(str(directory.launcher.resolve()), Quote.single).with_quotes()
        # Hydra reads its arguments from `sys.argv`, and lets errors out only if this variable is set.
        sys.argv[1:] = ["-m", *for_hydra, *settings, f"hydra.sweep.dir={place}"]
        os.environ["HYDRA_FULL_ERROR"] = "1"
        os.environ[_JOBS_AT_ONCE] = str(_at_once(plan.launcher, len(jobs)))
        hydra.main("pkg://conf.multirun", "config", version_base="1.3")(run_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(f"Hydra cannot run this sweep: {str(error).strip()}") from error
    _log.info("Done. For tables and curves: resident-report %s", directory.path)


def run_job(_: DictConfig) -> float | None:
    """Begin, resume or skip one run, and return its evaluation score for a sweeper to tune on."""
    set_up_process()  # A launcher may have made this process.
    job = HydraConfig.get()
    arguments = [each for each in job.overrides.task if _key(each) not in _SWEEP_GROUPS]
    config, sweep = load_config(arguments), SweepDir(Path(job.sweep.dir).parent)
    directory = RunDir(sweep.path / _job_name(arguments, config))
    if summary := directory.read_summary():
        _log.info("Skipping %s, which has finished", directory.path.name)
        return summary["eval_return"]
    with sweep.slot() as slot:
        threads = thread_count(config, processes=int(os.environ.get(_JOBS_AT_ONCE, 1)))
        place = [f"threads={threads}", f"device={_device(config, slot)}"]
        if directory.config.exists():
            config = load_config([*place, f"resume={directory.path}"])
        else:
            config = dataclasses.replace(load_config([*arguments, *place]), run_dir=str(directory.path))
        try:
            result = train(config)
        except UserError as error:
            # Hydra goes on with the other jobs, and then reports only the first failure.
            _log.error("%s failed: %s", directory.path.name, error)
            raise
    if result is None:
        raise KeyboardInterrupt  # The next job must not start.
    return result["eval_return"]


def _key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def _sort(arguments: Sequence[str]) -> tuple[list[str], list[str], str | None]:
    """Return Hydra's own arguments, the settings as Hydra must get them, and the sweep's directory if one is named."""
    for_hydra, settings, chosen = [], [], None
    for argument in arguments:
        key, value = _key(argument), argument.partition("=")[2]
        if key in ("resume", "hydra.sweep.dir"):
            raise UserError(f"{key}= is not for sweeps. Name the directory with run_dir=; the same command resumes.")
        if key == "run_dir" or not value:
            chosen = parse_overrides([argument])[key]  # Which refuses an argument with no value.
        elif key in _SWEEP_GROUPS or key.startswith(("hydra.", "hydra/")):
            _require_option(key, value)
            for_hydra.append(argument)
        else:
            # `load_config` judges the keys, and has better messages than Hydra.
            settings.append(f"++{key}={value}")
    return for_hydra, settings, chosen


def _require_option(group: str, option: str) -> None:
    if group in _SWEEP_GROUPS and option not in (options := group_options(f"multirun/{group}")):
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
        choices[key] = [f"{key}={value}" for value in values]
    return [list(job) for job in itertools.product(*choices.values())]


def _checked(arguments: list[str]) -> Config:
    config = load_config(arguments)
    if config.run_dir or config.resume:
        raise UserError("A sweep's config= file cannot set run_dir or resume. Give run_dir= on the command line.")
    require_task(config)
    return config


def _job_name(arguments: list[str], config: Config) -> str:
    """Return a name that the same settings always get, however they were written."""
    values = read_arguments(arguments) | {"env": config.env.name, "seed": config.seed}
    if not is_agent_file(values.get("agent")):
        values["agent"] = config.agent.name
    if str(values.get("agent._target_")).startswith("rl."):
        del values["agent._target_"]  # A stored config has it only once it is migrated.
    values = {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in values.items()}
    kept = {key: value for key, value in values.items() if key not in _NOT_IDENTITY}
    return re.sub(r"[^\w.-]", "_", f"{config.agent.name}-{task_name(config)}-seed{config.seed}-{_digest(kept)}")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _at_once(launcher: DictConfig, jobs: int) -> int:
    """Return how many jobs will share this machine's cores. Under Slurm each has its own."""
    cores = len(os.sched_getaffinity(0))
    if launcher._target_.endswith(".JoblibLauncher"):
        return max(1, min(jobs or cores, launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs))
    return (jobs or cores) if launcher._target_.endswith(".LocalLauncher") else 1


def _device(config: Config, slot: int) -> str:
    """Spread the jobs that run at once over the GPUs."""
    count = torch.cuda.device_count() if config.device in ("auto", "cuda") and torch.cuda.is_available() else 0
    return f"cuda:{slot % count}" if count > 1 else config.device

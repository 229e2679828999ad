"""`resident-train`: a Hydra app, behind a front that also takes the manual's spellings."""

import copy
import dataclasses
import io
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from rl.cli.help import help_text
from rl.config.arguments import read_arguments
from rl.config.compose import Command, compose, run_app
from rl.config.hints import CONF
from rl.config.loading import config_of, needs_gpu_recipe, with_gpu_recipe
from rl.config.user_files import SWEEP_GROUPS
from rl.config.yaml_file import to_yaml
from rl.errors import EnvError, UserError
from rl.runs.process import import_for_good
from rl.runs.run import run_config
from rl.sweeps.sweep import first_job, run_sweep

# What these flags mean when no word follows them.
_BARE_FLAGS = {"--cfg": ["--cfg=job", "--resolve"], "--info": ["--info=all"]}


def main(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(help_text(arguments))
        return
    flags, command = _parse(arguments)
    first = first_job(command)
    plan = compose(first)
    # For values such as ${hydra:job.name}, which are checked before Hydra starts the job.
    HydraConfig.instance().set_config(copy.deepcopy(plan.hydra))
    if flags.cfg or flags.info:
        _show(first, flags)
    elif flags.multirun or plan.hydra.hydra.mode == RunMode.MULTIRUN:
        run_sweep(command)
    elif group := next(filter(plan.choices.get, SWEEP_GROUPS), None):
        raise UserError(f"{group}={plan.choices[group]} belongs to a sweep: add -m.")
    else:
        _run_once(command)


def _parse(arguments: Sequence[str]) -> tuple[Namespace, Command]:
    """Return Hydra's flags, and the command that the other arguments give."""
    spelt = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        is_bare = not following or following.startswith(("-", "~")) or "=" in following
        spelt += _BARE_FLAGS.get(argument, [argument]) if is_bare else [argument]
    flags, others = get_args_parser().parse_known_args(spelt)
    settings = flags.overrides + others
    if (flags.resolve or flags.package) and not flags.cfg:
        raise UserError("--resolve and --package say how --cfg prints. Add --cfg job.")
    folders = [Path(each).expanduser().resolve() for each in (flags.config_path, flags.config_dir) if each]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise UserError(f"{missing[0]} is not a directory. Name one that holds configs.")
    main_folder, name = CONF, flags.config_name or "config"
    if folders and (flags.config_path or name != "config"):  # The primary config is the user's.
        main_folder, folders = folders[0], [*folders, CONF]
    sweeps = flags.multirun or "hydra.mode=MULTIRUN" in settings
    command = read_arguments(settings, sweeps=sweeps, folders=folders)
    return flags, dataclasses.replace(command, config_path=main_folder, config_name=name)


def _show(command: Command, flags: Namespace) -> None:
    """Print what Hydra composes or, when that is to be resolved, the checked settings that a run would store."""
    if flags.cfg == "job" and not flags.package and (flags.resolve or compose(command).settings.get("resume")):
        print(to_yaml(config_of(command).as_dict()), end="")
        return
    options = [f"--{name}={value}" for name in ("cfg", "package", "info") if (value := getattr(flags, name))]
    run_app(_with_recipe(command), [*options, "--resolve"] if flags.resolve else options, print)


def _run_once(command: Command) -> None:
    def task(composed: DictConfig) -> float | None:
        config, hydra = config_of(command, composed), HydraConfig.get()
        if hydra.run.dir != "." and not config.run_dir and not config.resume:
            config = dataclasses.replace(config, run_dir=hydra.runtime.output_dir)
        try:
            summary = run_config(config)
        except (UserError, EnvError):
            quiet.enter_context(redirect_stderr(io.StringIO()))  # Or Hydra would list the overrides above the error.
            raise
        return summary["eval_return"] if summary else None

    config_of(command)  # Refuse bad settings before Hydra makes a directory.
    import_for_good("torch._dynamo")  # torch's optimizers import it, which takes longer while the collector is on.
    # Hydra's logging would show every library's INFO messages, and it has none of its own for a single run.
    is_verbose = any(line.startswith(("hydra.verbose", "hydra/hydra_logging")) for line in command.overrides)
    with ExitStack() as quiet:
        run_app(_with_recipe(command), [] if is_verbose else ["hydra/hydra_logging=none"], task)


def _with_recipe(command: Command) -> Command:
    return with_gpu_recipe(command) if needs_gpu_recipe(compose(command)) else command

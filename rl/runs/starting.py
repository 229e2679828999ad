"""From a config to a run's directory. Whatever can be refused is refused before anything is written."""

import logging
import re
from contextlib import ExitStack
from pathlib import Path

from rl.config.sections import Config
from rl.device.distributed import Ranks
from rl.errors import UserError
from rl.loggers.wandb import require_wandb
from rl.runs.initial_weights import start_from
from rl.runs.resuming import resume
from rl.runs.run_dir import RunDir
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


def reserve(config: Config, ranks: Ranks, stack: ExitStack) -> None:
    """What needs no env. A run to resume is locked until `stack` closes."""
    if config.log.wandb:
        require_wandb(config.log.wandb)
    if config.resume and ranks.leads:
        stack.enter_context(RunDir(config.resume).locked())
    elif config.run_dir and ranks.leads:
        RunDir(config.run_dir).require_unused()


def open_directory(trainer: Trainer, stack: ExitStack, *, task: str) -> RunDir:
    """Bring a new trainer to where its run starts, and return the directory, which has its config."""
    config, ranks = trainer.config, trainer.ranks
    directory = RunDir(config.resume or config.run_dir or "")
    if config.resume:
        resume(trainer, directory)
    elif config.init_from:
        start_from(RunDir(config.init_from), trainer)
    if ranks.leads and not config.resume:
        if not config.run_dir:
            directory = RunDir.create_under(Path("runs"), re.sub(r"[^\w.-]", "_", f"{config.agent.name}-{task}"))
        stack.enter_context(directory.locked())
        directory.require_unused()  # Another process may have come and gone while the envs were made.
    if ranks.leads:
        directory.write_config(config)
    directory = ranks.broadcast(directory)
    if not directory.config.exists():
        raise UserError(f"Rank {ranks.rank} cannot see {directory.path}. Put run_dir on a shared file system.")
    if ranks.leads and trainer.steps < config.total_steps and not trainer.learns_by(config.total_steps):
        _log.warning(
            "This run ends before it learns: total_steps=%d is within the warm-up, which takes %d steps. "
            "Raise it, or lower %s.",
            *(config.total_steps, trainer.warmup_steps, "replay.min_size" if trainer.replays else "agent.warmup_steps"),
        )
    return directory

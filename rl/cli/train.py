"""`resident-train`."""

import dataclasses
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from rl.cli import card
from rl.cli.settings import load_config
from rl.cli.wiring import explaining_out_of_memory, make_env, make_eval_env, set_up_device, task_name
from rl.config.compose import GROUPS, group_options
from rl.config.sections import Config
from rl.config.yaml_file import to_yaml
from rl.device.distributed import Ranks
from rl.errors import UserError
from rl.runs.resuming import finished_summary, require_checkpoint, resume
from rl.runs.run import run
from rl.runs.run_dir import RunDir
from rl.storage.spaces import Spaces
from rl.training.protocol import protocol_of
from rl.training.trainer import Trainer

_HELP = """\
usage: resident-train [--cfg | -m] [key=value ...]       (in a checkout: python train.py)

Train an agent with its envs, replay and learner on one device.

groups:
{groups}
  agent= also takes the YAML file of an agent of your own.

common settings:
  env.game=pong         env.num_envs=16      device=auto|cpu|cuda|cuda:1
  total_steps=1e6       seed=0               threads=4
  replay.capacity=1e6   eval.episodes=10     checkpoint.every_steps=1e5
  run_dir=DIR           resume=DIR           config=FILE.yaml

options:
  --cfg                 print every setting as the other arguments leave it, and exit
  -m                    run a sweep over values with commas; sweep= names games, and launcher= says where
  --help                print this, and exit

examples:
  resident-train agent=rainbow
  resident-train agent=dqn env.game=breakout recipe=paper
  resident-train agent=rainbow agent.noisy=false replay.prioritized=false
  resident-train agent=a2c env=cartpole
  resident-train agent=dqn env=gym env.id=Acrobot-v1
  resident-train -m env.game=pong,breakout seed=0,1,2 launcher=together
  resident-train resume=runs/rainbow-pong-20260101-120000 total_steps=2e6"""

OnStart = Callable[[Trainer], None]

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        folders = {name: name for name in GROUPS} | {name: f"multirun/{name}" for name in ("sweep", "launcher")}
        lines = (f"  {name + '=':10}{', '.join(group_options(folder))}" for name, folder in folders.items())
        print(_HELP.format(groups="\n".join(lines)))
    elif "--cfg" in arguments:
        # Hydra's own spelling is `--cfg job`.
        config = load_config([argument for argument in arguments if argument not in ("--cfg", "job")])
        print(to_yaml(dataclasses.asdict(config)), end="")
    else:
        train(load_config(arguments))


def train(config: Config, *, in_a_sweep: OnStart | None = None) -> dict[str, Any] | None:
    """Begin or resume a run. Returns its summary, or None if a signal stopped it.

    in_a_sweep: is told of the trainer before it trains. The jobs of a sweep keep their settings whatever the memory.
    """
    ranks = Ranks.from_environment()
    if not ranks.leads:
        logging.getLogger("rl").setLevel(logging.WARNING)
    if config.resume:
        require_checkpoint(RunDir(config.resume))
        if summary := finished_summary(config):
            return summary
    with explaining_out_of_memory():
        device = set_up_device(config, ranks)
        with ranks.joined(device, timeout_seconds=config.distributed.timeout_seconds):
            return _train_on(config, device, ranks, in_a_sweep)


def _train_on(config: Config, device: torch.device, ranks: Ranks, in_a_sweep: OnStart | None) -> dict[str, Any] | None:
    with ExitStack() as stack:
        # Whatever can be refused is refused before anything is written.
        if config.resume and ranks.leads:
            stack.enter_context(RunDir(config.resume).locked())
        elif config.run_dir and ranks.leads:
            RunDir(config.run_dir).require_unused()
        num_envs = ranks.share(config.env.num_envs, "env.num_envs")
        env = stack.enter_context(closing(make_env(config, device, num_envs=num_envs)))
        if not config.resume and not in_a_sweep:
            replay = ranks.broadcast(card.sized_to_memory(config, Spaces.of(env), ranks=ranks.size).replay)
            config = dataclasses.replace(config, replay=replay)
        trainer = Trainer(config, env, ranks)
        evaluates = config.eval.episodes and ranks.leads
        eval_env = stack.enter_context(closing(make_eval_env(config, device))) if evaluates else None
        directory = RunDir(config.resume or config.run_dir or "")
        if config.resume:
            resume(trainer, directory)
        elif ranks.leads:
            if not config.run_dir:
                name = re.sub(r"[^\w.-]", "_", f"{config.agent.name}-{task_name(config)}")
                directory = RunDir.create_under(Path("runs"), name)
            stack.enter_context(directory.locked())
            directory.require_unused()  # Another process may have come and gone while the envs were made.
        if ranks.leads:
            directory.write_config(config)
        directory = ranks.broadcast(directory)
        if not directory.config.exists():
            raise UserError(f"Rank {ranks.rank} cannot see {directory.path}. Put run_dir on a shared file system.")
        _describe(trainer, directory)
        if in_a_sweep:
            in_a_sweep(trainer)
        return run(trainer, eval_env, directory, task=task_name(config))


def _describe(trainer: Trainer, directory: RunDir) -> None:
    config, agent, device = trainer.config, trainer.agent, trainer.device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"threads: {torch.get_num_threads()}"
    _log.info("Training %s on %s, on device %s (%s)", config.agent.name, task_name(config), device, hardware)
    card.announce(config)
    if trainer.ranks.size > 1:
        _log.info("Ranks: %d. This is the first, and the counts below are totals", trainer.ranks.size)
    _log.info(
        "Envs: %d on %s; %s",
        trainer.collector.total_envs,
        config.env.device or device,
        protocol_of(config, trainer.env),
    )
    if trainer.replays:
        _log.info(
            "Each iteration: %d steps and %d update(s), after %d steps of warm-up",
            trainer.steps_per_iteration,
            agent.updates_per_iteration,
            trainer.warmup_steps,
        )
    _log.info("Run directory: %s", directory.path)
    if trainer.ranks.leads and trainer.steps < config.total_steps and not trainer.learns_by(config.total_steps):
        _log.warning(
            "This run ends before it learns: total_steps=%d is within the warm-up, which takes %d steps. "
            "Raise it, or lower %s.",
            *(config.total_steps, trainer.warmup_steps, "replay.min_size" if trainer.replays else "agent.warmup_steps"),
        )

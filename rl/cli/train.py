"""`resident-train`."""

import dataclasses
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import yaml

from rl.agents.q import QAgent
from rl.checkpoint import restore_checkpoint
from rl.cli.settings import GROUPS, group_options, load_config
from rl.cli.wiring import build_trainer, explaining_out_of_memory, make_eval_env
from rl.config import Config
from rl.errors import UserError
from rl.run import run
from rl.run_dir import RunDir
from rl.trainer import Trainer

_HELP = """\
usage: resident-train [--cfg] [key=value ...]       (in a checkout: python train.py)

Train an agent with its envs, replay and learner on one device.

groups:
{groups}

common settings:
  env.game=pong         env.num_envs=16      device=auto|cpu|cuda|cuda:1
  total_steps=1e6       seed=0               threads=4
  replay.capacity=1e6   eval.episodes=10     checkpoint.every_steps=1e5
  run_dir=DIR           resume=DIR           config=FILE.yaml

options:
  --cfg                 print every setting as the other arguments leave it, and exit
  --help                print this, and exit

examples:
  resident-train agent=rainbow
  resident-train agent=dqn env.game=breakout recipe=paper
  resident-train agent=rainbow agent.noisy=false replay.prioritized=false
  resident-train agent=a2c env=cartpole
  resident-train resume=runs/rainbow-pong-20260101-120000 total_steps=2e6"""

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(_HELP.format(groups="\n".join(f"  {name + '=':10}{', '.join(group_options(name))}" for name in GROUPS)))
    elif "--cfg" in arguments:
        # Hydra's own spelling is `--cfg job`.
        config = load_config([argument for argument in arguments if argument not in ("--cfg", "job")])
        print(yaml.safe_dump(dataclasses.asdict(config), sort_keys=False), end="")
    else:
        train(load_config(arguments))


def train(config: Config) -> dict[str, Any] | None:
    """Begin or resume a run. Returns its summary, or None if a signal stopped it."""
    with ExitStack() as stack:
        stack.enter_context(explaining_out_of_memory())
        # Whatever can be refused is refused before anything is written.
        if config.resume:
            directory = RunDir(config.resume)
            stack.enter_context(directory.locked())
        elif config.run_dir:
            RunDir(config.run_dir).require_unused()
        trainer = build_trainer(config)
        eval_env = make_eval_env(config, trainer.device) if config.eval.episodes else None
        if config.resume:
            _resume(trainer, directory)
        else:
            name = f"{config.agent.name}-{_task(trainer)}"
            directory = RunDir(config.run_dir) if config.run_dir else RunDir.create_under(Path("runs"), name)
            stack.enter_context(directory.locked())
            directory.require_unused()  # Another process may have come and gone while the envs were made.
        directory.write_config(config)
        _describe(trainer, directory)
        return run(trainer, eval_env, directory)


def _resume(trainer: Trainer, directory: RunDir) -> None:
    path = restore_checkpoint(directory.checkpoints, trainer)
    total_steps = trainer.config.total_steps
    if total_steps < min(trainer.steps, directory.read_config()["total_steps"]):
        raise UserError(f"total_steps={total_steps} cannot apply: the run is already at step {trainer.steps}.")
    if path:
        _log.info("Resuming from %s", path)
    else:
        _log.warning("%s has no checkpoint yet, so the run starts from step 0.", directory.path)
    if trainer.steps < total_steps:
        directory.summary.unlink(missing_ok=True)


def _task(trainer: Trainer) -> str:
    return getattr(trainer.env, "game", trainer.config.env.name)


def _describe(trainer: Trainer, directory: RunDir) -> None:
    config, agent, device = trainer.config, trainer.agent, trainer.device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"threads: {torch.get_num_threads()}"
    _log.info("Training %s on %s, on device %s (%s)", config.agent.name, _task(trainer), device, hardware)
    _log.info("Envs: %d; %s", config.env.num_envs, config.env.protocol)
    if isinstance(agent, QAgent):
        _log.info(
            "Each iteration: %d steps and %d update(s), after %d steps of warm-up",
            trainer.steps_per_iteration,
            agent.updates_per_iteration,
            agent.warmup_steps,
        )
    _log.info("Run directory: %s", directory.path)

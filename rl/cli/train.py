"""`resident-train`."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import torch

from envs.protocol import DeviceEnv
from rl.cli import gpu_defaults
from rl.cli.help import help_text
from rl.cli.settings import load_config
from rl.config.sections import Config
from rl.config.yaml_file import to_yaml
from rl.device.distributed import Ranks
from rl.evaluation.protocol import protocol_of
from rl.runs.callbacks import make_callbacks
from rl.runs.resuming import finished_summary, require_checkpoint
from rl.runs.run import run
from rl.runs.run_dir import RunDir
from rl.runs.starting import open_directory, reserve
from rl.runs.wiring import explaining_out_of_memory, make_env, make_eval_env, set_up_device, task_name
from rl.storage.spaces import Spaces
from rl.training.trainer import Trainer

OnStart = Callable[[Trainer], None]

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(help_text([each for each in arguments if each not in ("-h", "--help", "-m", "--multirun")]))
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
        gpu_defaults.announce(config)
        callbacks = make_callbacks(config.callbacks)
        reserve(config, ranks, stack)
        num_envs = ranks.share(config.env.num_envs, "env.num_envs")
        env = stack.enter_context(closing(make_env(config, device, num_envs=num_envs)))
        if not config.resume and not in_a_sweep:
            replay = ranks.broadcast(gpu_defaults.sized_to_memory(config, Spaces.of(env), ranks=ranks.size).replay)
            config = dataclasses.replace(config, replay=replay)
        trainer = Trainer(config, env, ranks)

        def open_eval_env() -> DeviceEnv:
            return stack.enter_context(closing(make_eval_env(config, device)))

        eval_env = open_eval_env() if config.eval.episodes and ranks.leads else None
        task = task_name(config)
        directory = open_directory(trainer, stack, task=task)
        _describe(trainer, directory)
        if in_a_sweep:
            in_a_sweep(trainer)
        return run(trainer, eval_env, directory, task=task, callbacks=callbacks, make_eval_env=open_eval_env).summary


def _describe(trainer: Trainer, directory: RunDir) -> None:
    config, agent, device = trainer.config, trainer.agent, trainer.device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"threads: {torch.get_num_threads()}"
    _log.info("Training %s on %s, on device %s (%s)", config.agent.name, task_name(config), device, hardware)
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

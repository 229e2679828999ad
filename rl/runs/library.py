"""A whole run from Python."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from typing import Any

import torch

from envs.bridge.worker.layers import title_of
from envs.protocol import DeviceEnv
from rl.agents.base import Agent
from rl.config.compose import build_config
from rl.config.env_sections import PythonEnvConfig
from rl.config.sections import Config
from rl.device.distributed import ALONE, Ranks
from rl.errors import UserError
from rl.runs.callbacks import Callback, Run, make_callbacks
from rl.runs.resuming import finished_summary, require_checkpoint
from rl.runs.run import run
from rl.runs.run_dir import RunDir
from rl.runs.saved_config import config_to_resume
from rl.runs.starting import open_directory, reserve
from rl.storage.spaces import Spaces
from rl.training.library import overrides_for, require_device_env
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


def train(
    env: DeviceEnv,
    agent: str | PathLike[str] | type[Agent] = "rainbow",
    settings: Mapping[str, Any] | None = None,
    *,
    eval_env: DeviceEnv | None = None,
    callbacks: Sequence[Callback] = (),
    tuned_for: str | None = None,
) -> Run:
    """Do what the training command does, in `env`: a directory, logs, checkpoints and evaluation. See docs/lab.md.

    agent, settings, tuned_for: as for `make_trainer`. `run_dir`, `resume` and `init_from` are settings.
    eval_env: another env of the same spaces. Without one, set `eval.episodes` to 0.
    callbacks: are called after those that the settings name.

    A signal, such as Ctrl-C, saves the run and raises `KeyboardInterrupt`. The envs are left open.
    """
    if Ranks.from_environment().size > 1:
        raise UserError("rl.train runs on one rank. Under torchrun, use resident-train with env.factory.")
    overrides = {key: _plain(value) for key, value in overrides_for(env, agent, settings, tuned_for).items()}
    made = PythonEnvConfig("python", env.num_envs, _task_of(env))
    if overrides.get("resume"):
        config = _config_to_resume(overrides, agent, made)
    else:
        config = dataclasses.replace(build_config(overrides | {"agent": agent}), env=made)
    _require_eval_env(config, env, eval_env)
    if config.threads:
        torch.set_num_threads(config.threads)
    with ExitStack() as stack:
        every_callback = make_callbacks([*config.callbacks, *callbacks])
        summary = finished_summary(config) if config.resume else None
        reserve(config, ALONE, stack)
        trainer = Trainer(config, env)
        if summary:
            finished = Run(trainer, RunDir(config.resume or "").path)
            finished.policy.load_state_dict(RunDir(finished.directory).read_policy())
            finished.summary, trainer.steps = summary, summary["steps"]
            return finished
        directory = open_directory(trainer, stack, task=made.task)
        eval_env = eval_env if config.eval.episodes else None
        result = run(trainer, eval_env, directory, task=made.task, callbacks=every_callback)
    if result.summary is None:
        raise KeyboardInterrupt(f"The run is saved. Go on with the setting {directory.resume_argument}")
    return result


def _plain(value: Any) -> Any:
    """A run's settings are stored as text."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    return os.fspath(value) if isinstance(value, PathLike) else value


def _task_of(env: DeviceEnv) -> str:
    game = getattr(env.unwrapped, "game", None) if env.metadata.get("atari") else None
    return "+".join(env.tasks) or game or title_of(env)


def _config_to_resume(overrides: dict[str, Any], agent: object, made: PythonEnvConfig) -> Config:
    directory = RunDir(overrides["resume"])
    del overrides["env"]
    if isinstance(agent, type):
        overrides["agent._target_"] = overrides.pop("agent")
    config = config_to_resume(overrides)
    if not isinstance(config.env, PythonEnvConfig):
        raise UserError(f"A command began {directory.path}. Go on with resident-train {directory.resume_argument}")
    if config.env != made:
        was = config.env
        raise UserError(
            f"{directory.path} has {was.num_envs} envs of {was.task}, not {made.num_envs} of {made.task}. "
            "Make the env as it was, or start a new run with init_from."
        )
    require_checkpoint(directory)
    return config


def _require_eval_env(config: Config, env: DeviceEnv, eval_env: DeviceEnv | None) -> None:
    if not config.eval.episodes:
        if eval_env is not None:
            _log.warning("eval_env has no effect: eval.episodes is 0.")
        return
    if eval_env is None or eval_env.unwrapped is env.unwrapped:
        raise UserError("Evaluation needs an env of its own. Pass a second one as eval_env, or set eval.episodes to 0.")
    require_device_env(eval_env)
    ours, theirs = (f"{Spaces.of(each).outline} on {each.device}" for each in (env, eval_env))
    if ours != theirs:
        raise UserError(f"eval_env has {theirs}, and env has {ours}. Make them alike.")
    if "eval.num_envs" in config.given:
        _log.warning("eval.num_envs has no effect: eval_env has %d.", eval_env.num_envs)
    if "eval.clip_steps" in config.given and config.eval.clip_steps and eval_env.render_mode != "rgb_array":
        _log.warning("eval.clip_steps has no effect: the render_mode of eval_env is not rgb_array.")

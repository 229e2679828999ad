"""Agents and replay for plain Python."""

import dataclasses
import logging
from collections.abc import Mapping
from os import PathLike
from typing import Any

from envs.protocol import DeviceEnv
from rl.agents.base import Agent
from rl.config.compose import build_config
from rl.config.identity import is_within
from rl.config.schema import flatten
from rl.config.sections import Config
from rl.storage.replay import Replay
from rl.storage.spaces import Spaces
from rl.training.trainer import Trainer

_OF_A_RUN = ("threads", "run_dir", "resume", "init_from", "callbacks", "distributed", "log", "eval", "checkpoint")

_log = logging.getLogger(__name__)


def make_trainer(
    env: DeviceEnv,
    agent: str | PathLike[str] | type[Agent] = "rainbow",
    settings: Mapping[str, Any] | None = None,
    *,
    tuned_for: str | None = None,
) -> Trainer:
    """Return an agent in `env`, on its device. It writes no files. Use `iterate()`, `report()`, `steps` and `policy`.

    agent: a built-in one's name, a subclass of `Agent`, or the path of its YAML file.
    settings: as on the command line, with dotted or nested keys. `network.encoder._target_` may be the class itself.
    tuned_for: the `env=` whose defaults to start from: "gym", "atari" or "cartpole". By default "atari" for an
        `AtariEnv`, and otherwise "gym".
    """
    config = config_with_classes(overrides_for(env, agent, settings, tuned_for))
    for key in sorted(config.given):
        if is_within(key, _OF_A_RUN):
            _log.warning("%s has no effect: it is the command's and rl.train's, and make_trainer only trains.", key)
    return Trainer(config, env)


def overrides_for(
    env: DeviceEnv, agent: Any, settings: Mapping[str, Any] | None, tuned_for: str | None
) -> dict[str, Any]:
    require_device_env(env)
    overrides = flatten(dict(settings or {})) | {"agent": agent, "env": tuned_for or default_tuning(env)}
    if ignored := [key for key in overrides if key.startswith("env.") or key == "device"]:
        raise ValueError(f"{ignored[0]} cannot apply to an env that is already made. Set it where you make the env.")
    return overrides


def config_with_classes(overrides: dict[str, Any]) -> Config:
    """OmegaConf holds only plain values, and an encoder's may be any."""
    encoder = {key: overrides[key] for key in overrides if key.startswith("network.encoder.")}
    config = build_config({key: value for key, value in overrides.items() if key not in encoder})
    options = {key.removeprefix("network.encoder."): value for key, value in encoder.items()}
    network = dataclasses.replace(config.network, encoder=options or config.network.encoder)
    return dataclasses.replace(config, network=network)


def default_tuning(env: DeviceEnv) -> str:
    return "atari" if env.metadata.get("atari") else "gym"


def make_replay(
    env: DeviceEnv, capacity: int, *, n_step: int = 1, discount: float = 0.99, priority_exponent: float = 0.5
) -> Replay:
    """Return a replay for `env`, on its device. Use `begin`, `add`, `sample` and `update_priorities`."""
    require_device_env(env)
    if not 1 <= n_step <= 4096 or not 0 <= discount <= 1 or not 0 <= priority_exponent <= 1:
        raise ValueError("n_step must be from 1 to 4096, and discount and priority_exponent from 0 to 1.")
    options = {"discount": discount, "priority_exponent": priority_exponent}
    return Replay(Spaces.of(env), capacity=int(capacity), num_envs=env.num_envs, n_step=n_step, **options)


def require_device_env(env: object) -> None:
    if not isinstance(env, DeviceEnv):
        raise TypeError(f"{type(env).__name__} is not a DeviceEnv. Pass it through envs.bridge.from_gymnasium.")

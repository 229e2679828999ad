"""From `key=value` arguments to a checked config."""

import dataclasses
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from rl.cli.card import config_for_device
from rl.config.agent_file import is_agent_file, with_agent_file
from rl.config.compose import GROUPS, apply, build_config
from rl.config.identity import is_within
from rl.config.migrations import migrate
from rl.config.other_names import keys_meant_by
from rl.config.schema import flatten, is_none, spelt_as_one_of
from rl.config.sections import Config
from rl.config.yaml_file import TEXT_KEYS, as_written, read_yaml
from rl.errors import UserError
from rl.runs.run_dir import RunDir

SWEEP_GROUPS = ("sweep", "launcher")
_BEGAN = time.localtime()
# The settings and sections on which no saved tensor depends.
_FREE_ON_RESUME = (
    "total_steps",
    "device",
    "threads",
    "learner.cuda_graph",
    "learner.compile",
    "learner.tf32",
    "learner.bf16",
    "learner.deterministic",
    "distributed",
    "log",
    "eval",
    "checkpoint",
    "env.consoles_per_warp",
    "env.translate",
    "env.device",
    "env.vectorization",
    "optimizer.learning_rate",
    "optimizer.rate_factor",
    "optimizer.max_grad_norm",
    "optimizer.weight_decay",
    "agent.search_path",
    "agent.epsilon",
    "agent.entropy_weight",
    "agent.samples_per_insert",
    "agent.target_period_updates",
    "replay.importance_exponent",
)


def load_config(arguments: Sequence[str], *, has_gpu: bool | None = None) -> Config:
    """Return the config that a command line asks for: groups, then the `config=` file, then single values."""
    # Unlike Hydra's, this gives one time for the whole command.
    OmegaConf.register_new_resolver("now", lambda pattern: time.strftime(pattern, _BEGAN), replace=True)
    overrides = read_arguments(arguments)
    if overrides.get("resume") is None:
        return config_for_device(overrides, has_gpu=has_gpu)
    directory = RunDir(overrides["resume"])
    if (other := overrides.pop("run_dir", None)) and RunDir(other).path.resolve() != directory.path.resolve():
        raise UserError(f"run_dir={other} cannot apply: a resumed run stays in {directory.path}. Copy it first.")
    return load_saved_config(directory, overrides, free=(*_FREE_ON_RESUME, "resume"))


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def read_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the values that a command line and its `config=` file give, by dotted key."""
    overrides = parse_overrides(arguments)
    path = overrides.pop("config", None)
    return overrides if path is None else _read_user_file(Path(path).expanduser()) | overrides


def load_saved_config(directory: RunDir, overrides: dict[str, Any], *, free: Sequence[str]) -> Config:
    """Return a run's config with `overrides`, which may change only the keys and sections in `free`."""
    overrides = dict(with_agent_file(overrides))
    if "agent.name" in overrides:
        overrides.pop("agent", None)  # What the agent's file builds on.
    # The agent's code may have moved.
    saved = apply(directory.read_config(), {key: overrides[key] for key in overrides.keys() & {"agent.search_path"}})
    # Naming the run's own groups again is harmless, so `resume=` can be added to the command that began it.
    values = {f"{key}.name" if key in GROUPS and key != "recipe" else key: value for key, value in overrides.items()}
    before = flatten(dataclasses.asdict(saved))

    for key in [key for key in values if key.removesuffix(".name") in GROUPS]:
        values[key] = (
            None if key == "recipe" and is_none(values[key]) else spelt_as_one_of(values[key], [before.get(key)])
        )

    def refuse_changes(after: dict[str, Any]) -> None:
        for key, value in after.items():
            if value != before.get(key) and not is_within(key, tuple(free)):
                raise UserError(
                    f"{key}={value} cannot apply: {directory.path} was trained with {before.get(key)}. "
                    f"Start a new run for that. These can change: {', '.join(n for n in free if n != 'resume')}."
                )

    refuse_changes({key: value for key, value in values.items() if key.removesuffix(".name") in GROUPS})
    config = apply(as_written(dataclasses.asdict(saved)), values)
    refuse_changes(flatten(dataclasses.asdict(config)))
    return config


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the values of `key=value` arguments by dotted key."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        key = key.lstrip("+")
        if not equals or not key or key.startswith("-"):
            meant = keys_meant_by(key.lstrip("-"), flatten(dataclasses.asdict(build_config({}))))
            example = f"as in {meant[0]}={text or 'VALUE'}" if meant else "with no spaces"
            raise UserError(f"Cannot read '{argument}'. Write a setting as key=value, {example}; see --help.")
        if not text:
            raise UserError(f"{key}= has no value. Write one straight after the equals sign.")
        if key == "env.game" and (listed := re.fullmatch(r"\[([^][]*)\]", text)):
            overrides[key] = [name.strip(" '\"") for name in listed[1].split(",") if name.strip()]
            continue
        if key in TEXT_KEYS or (key == "agent" and is_agent_file(text.strip("'\"")) and "," not in text):
            quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
            overrides[key] = None if text == "null" else text[1:-1] if quoted else text
            continue
        try:
            override = OverridesParser.create().parse_override(f"key={text}")
        except HydraException as error:
            raise UserError(f"Cannot read the value in '{argument}'. Check its brackets and quotes.") from error
        if override.is_sweep_override():
            raise UserError(
                f"'{argument}' gives several values. Add -m for a sweep, or give one with no commas: 1e6, say."
            )
        overrides |= flatten({key: override.value()})
    return _names_as_choices(overrides)


def _read_user_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"config={path} is not a file. Give the path of a YAML file.")
    settings = read_yaml(path)
    # A run's own config.yaml is such a file too.
    if "format" in settings:
        migrate(settings, path)
    return _names_as_choices(flatten(settings))


def _names_as_choices(values: dict[str, Any]) -> dict[str, Any]:
    """Read `agent.name=dqn` as `agent=dqn`, since a name alone would only mislabel another agent's settings."""
    groups = {f"{group}.name": group for group in GROUPS}
    return {groups.get(key, key): value for key, value in values.items()}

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

from rl.cli.gpu_defaults import config_for_device
from rl.config.agent_file import is_agent_file
from rl.config.compose import GROUPS, build_config
from rl.config.migrations import migrate
from rl.config.other_names import keys_meant_by
from rl.config.schema import flatten
from rl.config.sections import Config
from rl.config.yaml_file import TEXT_KEYS, read_yaml
from rl.errors import UserError
from rl.runs.saved_config import config_to_resume

SWEEP_GROUPS = ("sweep", "launcher")
_BEGAN = time.localtime()


def load_config(arguments: Sequence[str], *, has_gpu: bool | None = None) -> Config:
    """Return the config that a command line asks for: groups, then the `config=` file, then single values."""
    # Unlike Hydra's, this gives one time for the whole command.
    OmegaConf.register_new_resolver("now", lambda pattern: time.strftime(pattern, _BEGAN), replace=True)
    overrides = read_arguments(arguments)
    if overrides.get("resume") is None:
        return config_for_device(overrides, has_gpu=has_gpu)
    return config_to_resume(overrides)


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def read_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the values that a command line and its `config=` file give, by dotted key."""
    overrides = parse_overrides(arguments)
    path = overrides.pop("config", None)
    return overrides if path is None else _read_user_file(Path(path).expanduser()) | overrides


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
        if key in TEXT_KEYS or (
            key == "agent" and (is_agent_file(text.strip("'\"")) or ".py:" in text) and "," not in text
        ):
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

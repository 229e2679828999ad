"""From `key=value` arguments to a checked config."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl.config import Config
from rl.errors import UserError, suggest
from rl.run_dir import FORMAT, RunDir
from rl.schema import flatten, parse
from rl.yaml_file import read_yaml

GROUPS = ("agent", "env", "network", "recipe")
# Taken as typed. Hydra's grammar refuses much of what paths and titles hold, such as brackets and apostrophes.
_TEXT_KEYS = ("run_dir", "resume", "config", "env.game")
# The settings and sections on which no saved tensor depends.
_FREE_ON_RESUME = (
    "total_steps",
    "device",
    "threads",
    "learner",
    "log",
    "eval",
    "checkpoint",
    "env.consoles_per_warp",
    "optimizer.learning_rate",
    "optimizer.rate_factor",
    "optimizer.max_grad_norm",
    "agent.epsilon",
    "agent.entropy_weight",
    "agent.samples_per_insert",
    "agent.target_period_updates",
    "replay.importance_exponent",
)

_log = logging.getLogger(__name__)


def load_config(arguments: Sequence[str]) -> Config:
    """Return the config that a command line asks for: groups, then the `config=` file, then single values."""
    overrides = parse_overrides(arguments)
    if (path := overrides.pop("config", None)) is not None:
        overrides = _read_user_file(Path(path).expanduser()) | overrides
    if overrides.get("resume") is None:
        choices = {group: overrides.pop(group) for group in GROUPS if group in overrides}
        return _apply(_compose(choices), overrides)
    directory = RunDir(overrides["resume"])
    if (other := overrides.pop("run_dir", None)) and RunDir(other).path.resolve() != directory.path.resolve():
        raise UserError(f"run_dir={other} cannot apply: a resumed run stays in {directory.path}. Copy it first.")
    return load_saved_config(directory, overrides, free=(*_FREE_ON_RESUME, "resume"))


def load_saved_config(directory: RunDir, overrides: dict[str, Any], *, free: Sequence[str]) -> Config:
    """Return a run's config with `overrides`, which may change only the keys and sections in `free`."""
    saved = _apply(directory.read_config(), {})
    # Naming the run's own groups again is harmless, so `resume=` can be added to the command that began it.
    values = {f"{key}.name" if key in GROUPS and key != "recipe" else key: value for key, value in overrides.items()}
    before = flatten(dataclasses.asdict(saved))

    def refuse_changes(after: dict[str, Any]) -> None:
        for key, value in after.items():
            if value != before.get(key) and not any(f"{key}.".startswith(f"{name}.") for name in free):
                raise UserError(
                    f"{key}={value} cannot apply: {directory.path} was trained with {before.get(key)}. "
                    f"Start a new run for that. These can change: {', '.join(n for n in free if n != 'resume')}."
                )

    refuse_changes({key: value for key, value in values.items() if key.endswith(".name")})
    config = _apply(dataclasses.asdict(saved), values)
    refuse_changes(flatten(dataclasses.asdict(config)))
    return config


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the values of `key=value` arguments by dotted key."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        key = key.lstrip("+")
        if not equals or not key or key.startswith("-"):
            raise UserError(f"Cannot read '{argument}'. Write a setting as key=value, with no spaces; see --help.")
        if not text:
            raise UserError(f"{key}= has no value. Write one straight after the equals sign.")
        if key in _TEXT_KEYS:
            quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
            overrides[key] = None if text == "null" else text[1:-1] if quoted else text
            continue
        try:
            override = OverridesParser.create().parse_override(f"key={text}")
        except HydraException as error:
            raise UserError(f"Cannot read the value in '{argument}'. Check its brackets and quotes.") from error
        if override.is_sweep_override():
            raise UserError(f"'{argument}' gives several values. Give one, with no commas: 1_000_000 or 1e6, say.")
        overrides |= flatten({key: override.value()})
    return _names_as_choices(overrides)


def group_options(group: str) -> list[str]:
    names = (entry.name for entry in (files("conf") / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def _read_user_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"config={path} is not a file. Give the path of a YAML file.")
    values = flatten(read_yaml(path))
    # A run's own config.yaml is such a file too.
    if (found := values.pop("format", FORMAT)) != FORMAT:
        raise UserError(f"{path} has format {found}, and this version reads {FORMAT}. Upgrade resident-rl.")
    for key in _TEXT_KEYS:
        if values.get(key) is not None:
            values[key] = str(values[key])
    return _names_as_choices(values)


def _names_as_choices(values: dict[str, Any]) -> dict[str, Any]:
    """Read `agent.name=dqn` as `agent=dqn`, since a name alone would only mislabel another agent's settings."""
    groups = {f"{group}.name": group for group in GROUPS}
    return {groups.get(key, key): value for key, value in values.items()}


def _compose(choices: dict[str, Any]) -> dict[str, Any]:
    for group, choice in choices.items():
        if choice not in group_options(group) and (group, choice) != ("recipe", None):
            raise UserError(f"{group}={choice} is not known. {suggest(str(choice), group_options(group))}")
    composed = _compose_with_hydra(*(f"{group}={choice}" for group, choice in choices.items() if choice))
    return cast(dict[str, Any], OmegaConf.to_container(composed))


@functools.cache
def _compose_with_hydra(*choices: str) -> DictConfig:
    with hydra.initialize_config_module("conf", version_base="1.3"):
        return hydra.compose("config", list(choices))


def _apply(settings: dict[str, Any], overrides: dict[str, Any]) -> Config:
    known = flatten(settings)
    sections = {key.rsplit(".", depth)[0] for key in known for depth in (1, 2)} - set(known)
    tree = OmegaConf.create(settings)
    try:
        for key, value in overrides.items():
            if key.startswith("replay.") and "replay" in known:
                _log.warning("%s has no effect: this agent has no replay.", key)
            elif key in known or key in sections:
                OmegaConf.update(tree, key, value, merge=False)
            else:
                same_name = [name for name in known if name.endswith(f".{key}")]
                raise UserError(f"{key} is not a setting here. {suggest(key, same_name or known)}")
        resolved = OmegaConf.to_container(tree, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}") from error
    return parse(Config, resolved)

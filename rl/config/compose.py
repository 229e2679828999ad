"""Composition of `conf/` and a user's overrides, by Hydra."""

import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra import version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from rl.config.hints import CONF, GROUPS, group_options, unknown_option, unknown_setting
from rl.config.interpolation import refuse_runaway
from rl.config.schema import flatten
from rl.config.sections import SETTINGS
from rl.config.yaml_file import to_dict
from rl.errors import UserError, missing_extra

_VERSION_BASE = "1.3"
_OUR_GROUPS = tuple(f"{group}/" for group in (*GROUPS, "sweep", "launcher"))
_MOST_JOBS = 20_000
_compositions: dict[tuple[Any, ...], "Composed"] = {}
_hydra_in_use = threading.RLock()


class UserFile(NamedTuple):
    """A user's file of settings, as Hydra is to compose it."""

    content: dict[str, Any]
    keys: frozenset[str]  # Those that the user wrote.


@dataclass(frozen=True)
class Command:
    """All that Hydra needs to compose one run's settings. It can be sent to a sweep's workers."""

    overrides: tuple[str, ...] = ()  # In Hydra's spelling.
    values: dict[str, Any] = field(default_factory=dict)  # Further overrides, from Python.
    files: dict[str, UserFile] = field(default_factory=dict)  # By group/name. A name ends in a digest of the content.
    config_path: Path = CONF
    config_name: str = "config"
    folder: Path = field(default_factory=Path.cwd)  # Where it was given. Hydra may change the directory.
    began: time.struct_time | None = None  # When a command line was given, for ${now:...}.

    @property
    def task_overrides(self) -> list[str]:
        return [line for line in self.overrides if not parse_override(line).is_hydra_override()]

    def for_job(self, task_overrides: Sequence[str]) -> "Command":
        """Return the command with other overrides of the settings, and the same places to find configs in."""
        places = [line for line in self.overrides if line.startswith("hydra.searchpath=")]
        return replace(self, overrides=(*task_overrides, *places))

    def store_files(self) -> None:
        for path, file in self.files.items():
            group, _, name = path.partition("/")
            ConfigStore.instance().store(name, file.content, group, package="_global_", provider="user")


class Composed(NamedTuple):
    settings: dict[str, Any]  # With interpolations unresolved.
    choices: dict[str, Any]  # The option of each group.
    hydra: DictConfig  # Hydra's own settings. They are shared, so copy them before a change.


def compose(command: Command) -> Composed:
    """Compose the command's groups and files, and apply its single values.

    A composition takes a tenth of a second, so jobs that differ only in values share one.
    """
    values = values_of(command)
    others = tuple(line for line in command.overrides if not _is_value(parse_override(line)))
    edited = max((file.stat().st_mtime_ns for file in command.config_path.rglob("*.yaml")), default=0)
    key = (command.config_path, command.config_name, others, edited)
    if key not in _compositions:
        _compositions[key] = _compose_with_hydra(command, others)
    composed = _compositions[key]
    refuse_runaway(composed.settings | values)
    if not values:
        return composed

    tree = OmegaConf.create(composed.settings)
    for spelt, value in values.items():
        name = spelt.lstrip("+~")
        section, _, last = name.rpartition(".")
        parent: Any = OmegaConf.select(tree, section)
        if not spelt.startswith("+") and not _has(parent, last):
            raise unknown_setting(name, composed.settings)
        if spelt.startswith("~"):
            del parent[int(last) if OmegaConf.is_list(parent) else last]
        else:
            OmegaConf.update(tree, name, value)
    return composed._replace(settings=to_dict(tree))


def run_app(command: Command, arguments: Sequence[str], task: Callable[[DictConfig], Any]) -> None:
    """Run a Hydra app on the command. arguments: Hydra's flags, and then any more overrides."""
    typed = list(sys.argv)

    def main(composed: DictConfig) -> Any:  # Hydra needs a function, and a sweep's workers get it pickled.
        sys.argv[:] = typed
        return task(composed)

    command.store_files()
    # Hydra reads its arguments from `sys.argv`, and lets errors out only if this variable is set.
    sys.argv[1:] = [*arguments, *command.overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(command.config_path), command.config_name, _VERSION_BASE)(main)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(f"Hydra cannot run this: {str(error).strip() or error.__cause__}") from error
    finally:
        sys.argv[:] = typed


def expand(command: Command, lines: Sequence[str]) -> list[list[str]]:
    """Return the overrides of each job that Hydra's basic sweeper makes of `lines`."""
    try:
        with _private_hydra(command):
            overrides = OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(list(lines))
            if math.prod(map(_count_values, overrides)) > _MOST_JOBS:
                raise UserError(f"This sweep has over {_MOST_JOBS:,} jobs. Split it, or check its ranges.")
            return BasicSweeper.split_arguments(overrides, None)[0]
    except (HydraException, ValueError) as error:
        raise UserError(f"Hydra cannot run this sweep: {str(error).strip()}") from error


def _count_values(override: Override) -> float:
    if override.is_interval_sweep():
        raise UserError(f"{override.input_line} needs a sweeper that samples. List the values, with commas.")
    if isinstance(values := override.value(), RangeSweep):
        return ((values.stop or 0) - (values.start or 0)) / (values.step or 1)
    return len(list(override.sweep_iterator())) if override.is_sweep_override() else 1


def values_of(command: Command) -> dict[str, Any]:
    """Return the values that override single settings, by key. A key keeps its prefix of + or ~."""
    parsed = filter(_is_value, map(parse_override, command.overrides))
    return {each.get_key_element(): each.value() for each in parsed} | command.values


def typed_keys(command: Command) -> set[str]:
    """Return the settings that the command line sets. Choosing a group sets its name."""
    values = {key.lstrip("+~"): value for key, value in values_of(command).items()}
    groups = (parse_override(line).key_or_group for line in command.overrides)
    return {*flatten(values), *(GROUPS[group] for group in groups if group in GROUPS)}


@functools.lru_cache(maxsize=4096)
def parse_override(line: str) -> Override:
    try:
        return OverridesParser.create().parse_override(line)
    except HydraException as error:
        raise UserError(f"Cannot read '{line.lstrip('+')}'. Check its brackets and quotes.") from error


def _is_value(override: Override) -> bool:
    key = override.key_or_group
    return key.partition(".")[0] in SETTINGS and key not in GROUPS


def _has(parent: Any, name: str) -> bool:
    if OmegaConf.is_list(parent):
        return name.isdecimal() and int(name) < len(parent)
    return OmegaConf.is_dict(parent) and name in parent.keys()  # noqa: SIM118  # `in` alone would resolve the value.


def _compose_with_hydra(command: Command, overrides: tuple[str, ...]) -> Composed:
    try:
        with _private_hydra(command):
            tree = hydra.compose(command.config_name, list(overrides), return_hydra_config=True)
    except (HydraException, ValueError) as error:
        if isinstance(error, MissingConfigException) and str(error.missing_cfg_file).startswith(_OUR_GROUPS):
            group, _, option = str(error.missing_cfg_file).partition("/")
            raise unknown_option(
                group, option, group_options(group) if "/" in option else error.options or []
            ) from error
        if isinstance(error, MissingConfigException) and error.missing_cfg_file == "hydra/sweeper/optuna":
            raise missing_extra("Optuna", "optuna") from error
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and not str(cause.full_key).startswith("hydra."):
            groups = tuple(line for line in overrides if parse_override(line).key_or_group in GROUPS)
            raise unknown_setting(str(cause.full_key), compose(Command(groups)).settings) from error
        raise UserError(f"Hydra cannot compose these settings: {str(error).strip() or cause}") from error
    settings = to_dict(tree)
    return Composed(settings, settings.pop("hydra")["runtime"]["choices"], tree)


@contextmanager
def _private_hydra(command: Command) -> Iterator[None]:
    """Set Hydra up for `conf/`. Its state is global, so that of a user's own Hydra app is put aside meanwhile."""
    with _hydra_in_use:
        store, outer, outer_version = ConfigStore.instance(), GlobalHydra.instance().hydra, version.getbase()
        GlobalHydra.instance().clear()
        stored = store.repo
        store.repo = {"hydra": stored.setdefault("hydra", {})}
        try:
            command.store_files()
            with hydra.initialize_config_dir(str(command.config_path), JobRuntime().get("name"), _VERSION_BASE):
                yield
        finally:
            store.repo, GlobalHydra.instance().hydra = stored, outer
            version.VersionBase.instance().version_base = outer_version

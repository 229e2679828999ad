"""Checked configs from the files in `conf` and single values, without Hydra."""

import logging
from importlib.resources import files
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl.config.schema import flatten, parse
from rl.config.sections import Config
from rl.errors import UserError, suggest

GROUPS = ("agent", "env", "network", "recipe")
# The sections whose keys are the user's own.
_OPEN = ("env.kwargs", "network.encoder")

_log = logging.getLogger(__name__)


def group_options(group: str) -> list[str]:
    names = (entry.name for entry in (files("conf") / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def take_choices(overrides: dict[str, Any]) -> dict[str, str]:
    """Remove the choices of groups from `overrides`, and return them."""
    choices = {group: overrides.pop(group) for group in GROUPS if group in overrides}
    for group, choice in choices.items():
        if choice not in group_options(group) and (group, choice) != ("recipe", None):
            raise UserError(f"{group}={choice} is not known. {suggest(str(choice), group_options(group))}")
    return {group: choice for group, choice in choices.items() if choice}


def compose(choices: dict[str, str]) -> dict[str, Any]:
    """Merge the files as Hydra does, for the few forms that `conf` uses. A test holds the two equal."""
    root = _read("config")
    entries = [entry for entry in root.pop("defaults") if entry != "_self_"]
    chosen = {group: option for entry in entries for group, option in entry.items_ex(resolve=False)} | choices
    for group, option in chosen.items():
        folder = str(group).removeprefix("optional ")
        for name in GROUPS:
            option = option and option.replace(f"${{{name}}}", str(chosen[name]))
        if option and (files("conf") / folder / f"{option}.yaml").is_file():
            root.merge_with(_with_defaults(folder, option))
    return cast(dict[str, Any], OmegaConf.to_container(root))


def apply(settings: dict[str, Any], overrides: dict[str, Any]) -> Config:
    """Return the config that `overrides`, by dotted key, make of `settings`."""
    known = flatten(settings)
    opened = [name for name in _OPEN if name.partition(".")[2] in settings.get(name.partition(".")[0], ())]
    sections = {key.rsplit(".", depth)[0] for key in known for depth in (1, 2)} - set(known)
    tree = OmegaConf.create(settings)
    try:
        for key, value in overrides.items():
            if key.startswith("replay.") and "replay" in known:
                _log.warning("%s has no effect: this agent has no replay.", key)
            elif key in known or key in sections or any(f"{key}.".startswith(f"{name}.") for name in opened):
                OmegaConf.update(tree, key, value, merge=False)
            else:
                same_name = [name for name in known if name.endswith(f".{key}")]
                hint = _owners(key) or suggest(key, same_name or [*known, *opened])
                raise UserError(f"{key} is not a setting here. {hint}")
        resolved = OmegaConf.to_container(tree, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}") from error
    return parse(Config, resolved)


def _owners(key: str) -> str | None:
    """Return a sentence with the agents or envs that have `key`, if any has."""
    group = key.partition(".")[0]
    options = group_options(group) if group in ("agent", "env") else []
    key = next((name for name in _OPEN if key.startswith(f"{name}.")), key)
    absent = object()
    owners = [
        name for name in options if OmegaConf.select(_with_defaults(group, name), key, default=absent) is not absent
    ]
    return f"It belongs to {' or '.join(f'{group}={name}' for name in owners)}." if owners else None


def _read(name: str) -> DictConfig:
    text = (files("conf") / f"{name}.yaml").read_text("utf-8")
    content, group = cast(DictConfig, OmegaConf.create(text)), name.rpartition("/")[0]
    return content if not group or text.startswith("# @package _global_") else OmegaConf.create({group: content})


def _with_defaults(folder: str, option: str) -> Any:
    own = _read(f"{folder}/{option}")
    paths = [
        path if path.startswith("/") else f"/{folder}/{path}" for path in own.pop("defaults", []) if path != "_self_"
    ]
    return OmegaConf.merge(*(_with_defaults(*path[1:].rsplit("/", 1)) for path in paths), own)

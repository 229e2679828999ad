"""From plain settings to a checked `Config`."""

import dataclasses
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl.config.agent_section import default_values, import_agent, section_of
from rl.config.hints import unknown_setting
from rl.config.interpolation import resolve
from rl.config.schema import UnknownKeyError, flatten, is_within, parse
from rl.config.sections import SETTINGS, Config
from rl.config.yaml_file import to_dict
from rl.errors import UserError

# What is handed to a user's code as it is.
_FOR_USER_CODE = ("env.kwargs", "env.wrappers", "network.encoder", "callbacks", "log.wandb", "notes", "tags")


def make_config(settings: dict[str, Any], changes: dict[str, Any], agent_class: type | None = None) -> Config:
    """Return the config that `changes`, by dotted key, make of `settings`. Interpolations are resolved here."""
    agent = settings.get("agent") or {}
    place = [changes.get(f"agent.{key}", agent.get(key)) for key in ("_target_", "search_path")]
    section = section_of(agent_class or import_agent(*place))
    # A key that the class has gained since a run was stored takes its default.
    settings = settings | {"agent": default_values(section) | agent}
    try:
        tree = OmegaConf.create(settings)
        for key, value in changes.items():
            OmegaConf.update(tree, key, value, merge=False)
        resolved = resolve(to_dict(tree), _is_private)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}") from error
    extras = {key: resolved.pop(key) for key in list(resolved) if key not in SETTINGS or key in ("notes", "tags")}
    try:
        config = parse(Config, resolved | {"agent": parse(section, resolved.get("agent"), "agent")})
    except UnknownKeyError as error:
        raise unknown_setting(error.key, settings) from error

    before, names = flatten(settings), tuple(changes)
    typed = {key: value for key, value in flatten(config.as_dict()).items() if is_within(key, names)}
    given = {key for key, value in typed.items() if value != before.get(key)}
    return dataclasses.replace(config, extras=extras, typed=frozenset(typed), given=frozenset(given))


def _is_private(key: str) -> bool:
    """Whether a setting could hold a secret: it is for a user's code, an argument of an agent, or the user's own."""
    section, _, name = key.partition(".")
    if section == "agent":
        return name not in ("", "name", "_target_", "search_path")
    return key in _FOR_USER_CODE or (section != "" and section not in SETTINGS)

"""Checked configs from the files in `conf` and single values.

A file may name others to start from, as `defaults`. Its `when` has blocks such as `agent=dqn,btr env=atari`, each of
which applies if those are the choices.
"""

import copy
import dataclasses
import functools
import logging
import math
import re
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs import _ids
from envs._names import split_file_name
from rl.config.agent_file import with_agent_file
from rl.config.agent_section import default_values, import_agent, require_agent, section_of
from rl.config.identity import is_within
from rl.config.other_names import suggest_keys
from rl.config.schema import flatten, is_none, parse, spelt_as_one_of
from rl.config.sections import Config
from rl.errors import UserError, suggest

# Not found by importing it, since many projects have a `conf` of their own.
CONF = Path(__file__).parents[2] / "conf"
# Later ones win.
GROUPS = ("agent", "env", "recipe", "network")
_DEFAULT_CHOICES = {"agent": "rainbow", "env": "atari"}
_OWN_AGENT = "_own"
# The sections whose keys are the user's own.
_OPEN = ("env.kwargs", "network.encoder", "log.wandb")

_log = logging.getLogger(__name__)


def group_options(group: str) -> list[str]:
    names = (entry.name for entry in (CONF / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml") and not name.startswith("_"))


def build_config(overrides: dict[str, Any]) -> Config:
    """Return the config that choices of groups and single values give. `agent` may also be a file or a class."""
    overrides = dict(with_agent_file(overrides))
    names_recipe = "recipe" in overrides
    agent_class = _take_own_agent(overrides)
    implied = {"agent": agent_class.defaults or _OWN_AGENT} if agent_class else {}
    choices = _DEFAULT_CHOICES | implied | _take_choices(overrides)

    settings = _merged("config", choices)
    for group in (group for group in GROUPS if group in choices):
        _merge_into(settings, _merged(f"{group}/{choices[group]}", choices))
    if choices["env"] == "atari":
        _honour_ram_id(settings, overrides)
        _make_room_for_games(settings, overrides)
    if agent_class:
        # A recipe sets keys that the built-in agents share, and the class's own defaults win over the files'.
        section = section_of(agent_class)
        kept = {field.name for field in dataclasses.fields(section)}
        inherited = {key: value for key, value in settings["agent"].items() if key in kept}
        settings["agent"] = inherited | default_values(section)
        # Acting beside learning is safe only for code that was written for it, so a user must ask for it.
        settings["learner"]["overlap"] = False
    return apply(settings, overrides | ({"recipe": settings["recipe"]} if names_recipe else {}), agent_class)


def apply(settings: dict[str, Any], overrides: dict[str, Any], agent_class: type | None = None) -> Config:
    """Return the config that `overrides`, by dotted key, make of `settings`."""
    known = flatten(settings)
    place = [(known | overrides).get(key) for key in ("agent._target_", "agent.search_path")]
    section = section_of(agent_class or import_agent(*place))
    # A key that the class has gained since a run was stored takes its default.
    settings = settings | {"agent": default_values(section) | settings.get("agent", {})}
    known = flatten(settings)
    # A schedule is linear unless it says otherwise.
    schedules = [key.removesuffix("start") for key in known if key.endswith(".start")]
    known = {f"{name}shape": "linear" for name in schedules if f"{name}end" in known} | known

    opened = [name for name in _OPEN if name.partition(".")[2] in settings.get(name.partition(".")[0], ())]
    unset = [field.name for field in dataclasses.fields(section) if settings["agent"].get(field.name) in (None, {})]
    opened += [f"agent.{name}" for name in unset]
    sections = {key.rsplit(".", depth)[0] for key in known for depth in (1, 2)} - set(known)
    tree = OmegaConf.create(settings)
    try:
        for key, value in overrides.items():
            if key.startswith("replay.") and "replay" in known:
                _log.warning("%s has no effect: this agent has no replay.", key)
            elif key in known or key in sections or any(f"{key}.".startswith(f"{name}.") for name in opened):
                OmegaConf.update(tree, key, value, merge=False)
            else:
                raise UserError(f"{key} is not a setting here. {_owners(key) or suggest_keys(key, [*known, *opened])}")
        resolved = cast(dict[str, Any], OmegaConf.to_container(tree, resolve=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}") from error
    config = parse(Config, resolved | {"agent": parse(section, resolved["agent"], "agent")})
    values = flatten(dataclasses.asdict(config)) if overrides else {}
    typed = {key: value != known.get(key) for key, value in values.items() if is_within(key, tuple(overrides))}
    return dataclasses.replace(config, keys_typed=typed)


def _make_room_for_games(settings: dict[str, Any], overrides: dict[str, Any]) -> None:
    if isinstance(games := overrides.get("env.game"), list) and games:
        env, multiple = settings["env"], math.lcm(len(games), settings["agent"].get("groups", 1))
        env["full_action_space"], env["num_envs"] = True, -(-env["num_envs"] // multiple) * multiple


def _honour_ram_id(settings: dict[str, Any], overrides: dict[str, Any]) -> None:
    games = overrides.get("env.game")
    for game in filter(_ids.observes_ram, games if isinstance(games, list) else [games]):
        try:
            settings["env"]["color_mode"] = _ids.color_mode_of(game, overrides.get("env.color_mode"))
        except ValueError as error:
            raise UserError(f"env: {error}") from error


def _take_own_agent(overrides: dict[str, Any]) -> Any:
    """Return the class that `overrides` name, if they do. Afterwards `agent` is a built-in one's name, or absent."""
    if split_file_name(str(overrides.get("agent"))):
        overrides["agent._target_"] = overrides.pop("agent")
        overrides.setdefault("agent.search_path", str(Path.cwd()))
    choice = overrides.get("agent")
    if isinstance(choice, type):
        del overrides["agent"]
        overrides.setdefault("agent.name", choice.__name__)
        overrides["agent._target_"] = f"{choice.__module__}.{choice.__qualname__}"
        return require_agent(choice)
    if "agent._target_" not in overrides:
        return None
    agent_class = import_agent(overrides["agent._target_"], overrides.get("agent.search_path"))
    # A stored config gives its agent's name as the choice.
    if choice not in group_options("agent") and "agent.name" not in overrides:
        overrides["agent.name"] = overrides.pop("agent", agent_class.__name__)
    return agent_class


def _take_choices(overrides: dict[str, Any]) -> dict[str, str]:
    """Remove the choices of groups from `overrides`, and return them."""
    choices = {}
    for group in (group for group in GROUPS if group in overrides):
        options = group_options(group)
        choice = spelt_as_one_of(overrides.pop(group), options)
        if choice in options:
            choices[group] = choice
        elif group != "recipe" or not is_none(choice):
            raise UserError(f"{group}={choice} is not known. {suggest(str(choice), options)}{_advice(group, choice)}")
    return choices


def _advice(group: str, choice: object) -> str:
    if group == "env":
        is_atari = not re.search(r"-v\d+$", str(choice)) or re.search(r"^ALE/|NoFrameskip|Deterministic", str(choice))
        return (
            f" For an Atari game, write env.game={choice}."
            if is_atari
            else f" For that id, write env=gym env.id={choice}."
        )
    return " Your own is a path that ends in .yaml." if group == "agent" else ""


def _owners(key: str) -> str | None:
    """Return a sentence with the agents or envs that have `key`, if any has."""
    group = key.partition(".")[0]
    if group in ("sweep", "launcher", "hydra"):
        return "It belongs to a sweep: add -m."
    options = group_options(group) if group in ("agent", "env") else []
    settings = {name: _merged(f"{group}/{name}", {}) for name in options}
    owners = [name for name in options if key.partition(".")[2].partition(".")[0] in settings[name].get(group, ())]
    if len(owners) == len(options):
        return None
    return f"It belongs to {' or '.join(f'{group}={name}' for name in owners)}." if owners else None


def _merged(name: str, choices: dict[str, str]) -> dict[str, Any]:
    """Return a file of `conf`, over its `defaults` and under those of its `when` blocks that apply."""
    own = copy.deepcopy(_parsed((CONF / f"{name}.yaml").read_text("utf-8")))
    folder = name.rpartition("/")[0]
    merged: dict[str, Any] = {}
    bases = [base[1:] if base.startswith("/") else f"{folder}/{base}" for base in own.pop("defaults", [])]
    blocks = [block for condition, block in own.pop("when", {}).items() if _holds(condition, choices)]
    for part in (*(_merged(base, choices) for base in bases), own, *blocks):
        _merge_into(merged, part)
    return merged


@functools.cache
def _parsed(text: str) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(text)))


def _merge_into(settings: dict[str, Any], others: dict[str, Any]) -> None:
    """OmegaConf's merge takes a hundred times as long, which a large sweep would feel."""
    for key, value in others.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            _merge_into(settings[key], value)
        else:
            settings[key] = value


def _holds(condition: str, choices: dict[str, str]) -> bool:
    terms = (term.split("=") for term in condition.split())
    return all(choices.get(group) in options.split(",") for group, options in terms)

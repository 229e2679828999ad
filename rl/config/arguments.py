"""The manual's spellings of a command line, turned into Hydra's."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import ChoiceSweep, Quote, QuotedString

from rl.config.compose import Command, compose, parse_override
from rl.config.hints import GROUPS, keys_meant_by
from rl.config.schema import flatten, is_within
from rl.config.sections import SETTINGS
from rl.config.user_files import SWEEP_GROUPS, UserFiles, is_own_agent, option_of
from rl.config.yaml_file import TEXT_KEYS
from rl.errors import UserError

# Sections that may have keys which no file of `conf/` has, so that a new key needs no +. They are checked later.
_OPEN = ("agent", "env", "replay", "network.encoder", "optimizer.rate_factor", "log.wandb", "notes", "tags", "only")


def read_arguments(arguments: Sequence[str], *, sweeps: bool = False, folders: Sequence[Path] = ()) -> Command:
    """Return the command that `key=value` arguments give.

    sweeps: whether a value may be several.
    folders: more places for Hydra to find configs in.
    """
    texts: dict[str, str] = {}
    for number, argument in enumerate(arguments):
        key, text = _split(argument)
        name = key.lstrip("+~")
        group = next((group for group, naming_key in GROUPS.items() if name in (group, naming_key)), None)
        # Of a repeated key the last counts, but files are layered.
        texts[f"config/{number}" if name == "config" else group or key] = text if key != "~recipe" else "none"

    files = UserFiles(names_agent="agent" in texts, trusts_code=texts.get("trust_code", "").lower() == "true")
    overrides = []
    for key, text in sorted(texts.items(), key=lambda item: item[0] != "agent"):
        if key == "agent" and any(map(is_own_agent, choices := _choices(text, sweeps))):
            overrides.append(f"+own_agent={','.join(files.add_agent('own_agent', each) for each in choices)}")
        elif key.startswith("config/"):
            group, paths = key.replace("config/", "file"), (Path(each).expanduser() for each in _choices(text, sweeps))
            overrides.append(f"+{group}={','.join(files.add_settings(group, path) for path in paths)}")
        elif key in (*GROUPS, *SWEEP_GROUPS):
            options = (option_of(key, None if each == "null" else each) for each in _choices(text, sweeps))
            overrides.append(f"{key}={','.join(options)}" if text else f"~{key}")
        elif key != "hydra.searchpath":
            overrides.append(_spell(key, text, sweeps))
    places = [f"file://{folder.resolve()}" for folder in (*folders, *files.folders)]
    if places := places + list(_value_of(texts.get("hydra.searchpath", "[]"))):
        overrides.append(f"hydra.searchpath=[{','.join(map(quoted, places))}]")
    for line in overrides:
        if parse_override(line).is_sweep_override() and not sweeps:
            raise UserError(
                f"'{line.lstrip('+')}' gives several values. Add -m for a sweep, or give one with no commas."
            )
    return Command(tuple(overrides), files=files.files, began=time.localtime())


def read_settings(settings: Mapping[str, Any]) -> Command:
    """Return the command that settings from Python give, by dotted key. `agent` may be a class."""
    files = UserFiles(names_agent=True)
    overrides = [f"{group}={option_of(group, settings[group])}" for group in GROUPS if group in settings]
    if is_own_agent(agent := settings.get("agent")):
        overrides[0] = f"+own_agent={files.add_agent('own_agent', agent)}"
    values = {_spell_key(key): value for key, value in settings.items() if key not in GROUPS}
    return Command(tuple(overrides), values, files.files)


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the values of `key=value` arguments by dotted key, for a command that composes nothing."""
    values = {}
    for key, text in map(_split, arguments):
        override = parse_override(_spell(key, text, sweeps=False))
        if override.is_sweep_override():
            raise UserError(f"'{key}={text}' gives several values. Give one, with no commas.")
        values[override.key_or_group] = override.value()
    return flatten(values)


def quoted(text: str) -> str:
    """Return text as Hydra's grammar needs it."""
    return QuotedString(text, Quote.single).with_quotes()


def _split(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not (equals or key.startswith("~")) or not key.lstrip("+~") or key.startswith("-"):
        meant = keys_meant_by(key.lstrip("-"), flatten(compose(Command()).settings))
        example = f"as in {meant[0]}={text or 'VALUE'}" if meant else "with no spaces"
        raise UserError(f"Cannot read '{argument}'. Write a setting as key=value, {example}; see --help.")
    if equals and not text:
        raise UserError(f"{key}= has no value. Write one straight after the equals sign.")
    return key, text


def _spell(key: str, text: str, sweeps: bool) -> str:
    """Return one override as Hydra must get it. Paths, games, ids and notes are text as they were typed."""
    name, key = key.lstrip("+~"), _spell_key(key)
    if not text:
        return key
    is_text = name in TEXT_KEYS or (name == "notes" and not text.startswith(("[", "{")))
    if not is_text or text == "null" or (sweeps and name != "run_dir" and _is_sweep(text)):
        return f"{key}={text}"
    if name == "env.game" and (listed := re.fullmatch(r"\[([^][]*)\]", text)):
        return f"{key}=[{','.join(quoted(_unquoted(game)) for game in listed[1].split(',') if game.strip())}]"
    return f"{key}={quoted(_unquoted(text))}"


def _spell_key(key: str) -> str:
    name = key.lstrip("+")
    may_be_new = is_within(name, _OPEN) or (key.startswith("+") and name.partition(".")[0] in SETTINGS)
    return f"++{name}" if may_be_new else key


def _choices(text: str, sweeps: bool) -> list[str]:
    """Return the options or paths that a value gives."""
    if sweeps and _is_sweep(text) and isinstance(_value_of(text), ChoiceSweep):
        return [_unquoted(each) for each in parse_override(f"key={text}").sweep_string_iterator()]
    return [_unquoted(text)]


def _is_sweep(text: str) -> bool:
    with suppress(UserError):
        return parse_override(f"key={text}").is_sweep_override()
    return False


def _value_of(text: str) -> Any:
    return parse_override(f"key={text}").value()


def _unquoted(text: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", text.strip())

"""Resolving `${...}`, so that what a user's code is given from the environment stays a reference everywhere else."""

import functools
import re
from collections.abc import Callable
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl.errors import UserError

# An unescaped interpolation, with any that are nested in it.
_INTERPOLATION = re.compile(r"(?<!\\)\$\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}")
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue000")
_MOST_EXPANSIONS = 10_000


class Reference(str):
    """A value that reads an environment variable, such as "Bearer ${oc.env:TOKEN}", kept as it was written."""

    def read(self) -> Any:
        try:
            return OmegaConf.create({"value": str(self)}).value
        except OmegaConfBaseException as error:
            raise UserError(f"{self} cannot be read: {str(error).splitlines()[0]} Set the variable.") from error


def map_text(function: Callable[[str], Any], value: Any) -> Any:
    """Return plain data with `function` applied to each string."""
    if isinstance(value, dict):
        return {key: map_text(function, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_text(function, each) for each in value)
    return function(value) if isinstance(value, str) else value


def revealed(value: Any) -> Any:
    """Return plain data with each `Reference` read. Call this only to hand the data to a user's code."""
    return map_text(lambda text: text.read() if isinstance(text, Reference) else text, value)


def as_written(value: Any) -> Any:
    """Return resolved settings as a file would hold them, so that a `${` in plain text is not resolved again."""
    return map_text(lambda text: str(text) if isinstance(text, Reference) else _escaped(text), value)


def interpolations(value: Any) -> list[str]:
    """Return those in plain data that is not yet resolved."""
    found: list[str] = []
    # An even number of backslashes escapes only themselves.
    map_text(lambda text: found.extend(re.findall(r"(?<!\\)(?:\\\\)*(\$\{[^}]*\}?)", text)), value)
    return found


def resolve(settings: dict[str, Any], is_private: Callable[[str], bool]) -> dict[str, Any]:
    """Resolve `settings`. Where a dotted key `is_private`, what reads the environment becomes a `Reference`."""
    references: list[str] = []

    def hide(match: re.Match[str]) -> str:
        references.append(match[0])
        return f"\ue000{len(references) - 1}\ue000" if "oc.env" in match[0] else match[0]

    def restore(text: str) -> str:
        restored = _PLACEHOLDER.sub(lambda match: references[int(match[1])], _escaped(text))
        return Reference(restored) if _PLACEHOLDER.search(text) else text

    def visit(value: Any, key: str, private: Callable[[str], Any], public: Callable[[str], Any]) -> Any:
        if isinstance(value, dict) and not is_private(key):
            return {name: visit(each, f"{key}.{name}".lstrip("."), private, public) for name, each in value.items()}
        return map_text(private if is_private(key) else public, value)

    refuse_runaway(settings)
    hidden = visit(settings, "", lambda text: _INTERPOLATION.sub(hide, text), str)
    resolved = OmegaConf.to_container(OmegaConf.create(hidden), resolve=True)
    return visit(resolved, "", restore, lambda text: revealed(restore(text)))


def refuse_runaway(settings: dict[str, Any]) -> None:
    """Refuse values that refer to each other so often that resolving them would never end."""
    names: dict[str, list[str]] = {}  # The names that the values under each name refer to.

    def gather(value: Any) -> None:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            names.setdefault(str(key), []).extend(re.findall(r"\$\{[\w.\s]*?(\w+)\s*\}", str(each)))
            if isinstance(each, dict | list):
                gather(each)

    @functools.cache
    def expansions(name: str, depth: int) -> int:
        return 1 + sum(expansions(each, depth - 1) for each in names.get(name, ()) if each != name) if depth else 1

    gather(settings)
    if name := next((name for name in names if expansions(name, 20) > _MOST_EXPANSIONS), None):
        raise UserError(f"The interpolations in {name} expand over {_MOST_EXPANSIONS:,} times. Nest fewer of them.")


def _escaped(text: str) -> str:
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)

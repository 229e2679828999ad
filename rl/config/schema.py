"""Turn plain data into typed dataclasses, with errors that name the key."""

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from rl.config.interpolation import Reference
from rl.errors import UserError, suggest

_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "B": 10**9}


class UnknownKeyError(UserError):
    def __init__(self, key: str) -> None:
        super().__init__(f"{key} is not a setting.")
        self.key = key


class Rule(NamedTuple):
    """A condition on a value, attached to its type with `Annotated`."""

    holds: Callable[[Any], bool]
    wording: str  # Completes "it must be ...".


def parse(kind: Any, value: Any, key: str = "") -> Any:
    """Return `value` as an instance of the annotation `kind`. `key` is its dotted path, for errors."""
    origin, args = get_origin(kind), get_args(kind)
    if isinstance(value, Reference) and (kind in (int, float, bool) or origin is Literal):
        value = value.read()  # It is to be a number or an option, and so no secret.
    if kind is Any:
        return value
    if origin is dict:
        if not isinstance(value, dict):
            raise _refusal(key, value, "a mapping, such as {size:3}")
        return value
    if origin is Annotated:
        parsed = parse(args[0], value, key)
        for rule in args[1:]:
            if not rule.holds(parsed):
                raise _refusal(key, value, rule.wording)
        return parsed
    if origin in (Union, UnionType):
        return _parse_union(args, value, key)
    if origin is Literal:
        value = spelt_as_one_of(value, args)
        if not any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in args):
            options = [str(each).lower() if isinstance(each, bool) else str(each) for each in args]
            raise UserError(f"{key}={value} is not known. {suggest(str(value), options)}")
        return value
    if (origin or kind) in (list, tuple):
        if not isinstance(value, list | tuple):
            raise _refusal(key, value, "a list, such as [64,64]")
        each = args[0] if len({*args} - {...}) == 1 else Any
        return (origin or kind)(parse(each, item, f"{key}.{index}") for index, item in enumerate(value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return value if isinstance(value, kind) else _parse_section(kind, value, key)
    # A user's agent may have any annotation.
    return _parse_scalar(kind, value, key) if kind in (int, float, bool, str) else value


def spelt_as_one_of(value: Any, options: Iterable[Any]) -> Any:
    """Return the option that `value` is but for case, or else `value`."""
    options = list(options)
    alike = [each for each in options if isinstance(each, str) and each.lower() == str(value).lower()]
    return alike[0] if alike and isinstance(value, str) and value not in options else value


def is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null"))


def flatten(data: dict[str, Any], prefix: str = "", *, keep_empty: bool = False) -> dict[str, Any]:
    """Return the leaves of nested dicts by dotted key. keep_empty: count an empty dict as a leaf."""
    leaves: dict[str, Any] = {}
    for name, value in data.items():
        if isinstance(value, dict) and (value or not keep_empty):
            leaves |= flatten(value, f"{prefix}{name}.", keep_empty=keep_empty)
        else:
            leaves[f"{prefix}{name}"] = value
    return leaves


def is_within(key: str, names: tuple[str, ...]) -> bool:
    """Whether `key` is one of `names`, or in a section that is."""
    return f"{key}.".startswith(tuple(f"{name}." for name in names))


def _parse_union(options: tuple[Any, ...], value: Any, key: str) -> Any:
    kinds = [option for option in options if option is not NoneType]
    takes_text = any(kind in (str, Any) or get_origin(kind) is Literal for kind in kinds)
    if NoneType in options and (value is None or (is_none(value) and not takes_text)):
        return None
    if len(kinds) == 1:
        return parse(kinds[0], value, key)
    if not all(map(dataclasses.is_dataclass, kinds)):
        return value
    # Alternative sections are told apart by their `name`.
    by_name = {name: kind for kind in kinds for name in get_args(typing.get_type_hints(kind)["name"])}
    name = value.get("name") if isinstance(value, dict) else value
    if not isinstance(name, str) or name not in by_name:
        raise UserError(f"{key}.name={name} is not known. {suggest(str(name), by_name)}")
    return parse(by_name[name], value, key)


def _parse_section(kind: Any, value: Any, key: str) -> Any:
    fields = _field_types(kind)
    prefix = f"{key}." if key else ""
    if not isinstance(value, dict):
        raise _refusal(key, value, f"a section with the keys {', '.join(prefix + name for name in fields)}")
    for name in value:
        if name not in fields:
            raise UnknownKeyError(f"{prefix}{name}")
    for field in dataclasses.fields(kind):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{prefix}{field.name} is missing. Give it a value.")
    return kind(**{name: parse(fields[name], value[name], prefix + name) for name in fields if name in value})


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _parse_scalar(kind: type, value: Any, key: str) -> Any:
    if isinstance(value, str) and kind is not str:
        value = _from_text(value)
    is_number = type(value) is int or (type(value) is float and math.isfinite(value))
    if kind is int and is_number and value == int(value):
        return int(value)
    if kind is float and is_number:
        return float(value)
    if kind in (bool, str) and isinstance(value, kind):
        return value
    wording = {
        int: "a whole number, such as 1000, 1_000, 1e3 or 1k",
        float: "a finite number, such as 0.25 or 1e-4",
        bool: "true or false",
        str: "text, in quotes if it looks like a number",
    }
    raise _refusal(key, value, wording[kind])


def _from_text(text: str) -> Any:
    """Return the number or bool that text spells, such as 250k or an environment variable's value, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ArithmeticError, ValueError):
        number = Decimal(text[:-1]) * _SUFFIXES[text[-1]] if text[-1:] in _SUFFIXES else Decimal(text)
        return int(number) if abs(number) < 2**63 and number == int(number) else float(number)
    return text


def _refusal(key: str, value: Any, wording: str) -> UserError:
    return UserError(f"{key}={'null' if value is None else value} is not valid: it must be {wording}.")

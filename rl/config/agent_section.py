"""The `agent` section of the settings. Its keys are the trainer's few, and the agent's keyword arguments."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from omegaconf import OmegaConf

from envs._names import resolve
from rl.config.interpolation import revealed
from rl.config.types import Positive
from rl.config.user_code import name_from
from rl.errors import UserError


@dataclass(frozen=True, kw_only=True)
class AgentSection:
    name: str
    _target_: str
    search_path: str | None = None  # A folder to import `_target_` from.
    # What the agent maximises, as against the score that is logged.
    clip_rewards: bool
    reward_scale: Positive | None
    terminal_on_life_loss: bool
    action_masks: bool

    agent_class: ClassVar[Any]
    argument_names: ClassVar[tuple[str, ...]]

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for `agent_class`."""
        return {name: revealed(getattr(self, name)) for name in self.argument_names}

    def unused_settings(self) -> dict[str, str]:
        """Return the keys that the others leave without effect, with the reasons. A user's subclass may read any."""
        return self.agent_class.Settings.unused(self) if is_built_in(self.agent_class) else {}


def is_built_in(agent_class: type) -> bool:
    return agent_class.__module__.startswith("rl.")


def import_agent(target: object, search_path: object) -> type:
    """Return the class that `agent._target_` names. Its module is first looked for in `agent.search_path`."""
    name = name_from(Path(search_path), str(target)) if isinstance(search_path, str) else str(target)
    try:
        return require_agent(resolve(name))
    except ValueError as error:
        raise UserError(f"agent._target_: {error}") from error


def require_agent(found: Any) -> type:
    # This folder lies below the agents, so it knows one by its members.
    if not isinstance(found, type) or not all(hasattr(found, name) for name in ("act", "store", "learn", "defaults")):
        raise UserError(f"{getattr(found, '__qualname__', found)} is not an agent. Name a subclass of rl.Agent.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise UserError(f"{found.__qualname__} lacks a method that every agent needs. Add {', '.join(missing)}.")
    return found


@functools.cache
def section_of(agent_class: type) -> type[AgentSection]:
    """Return the dataclass of an agent's section."""
    fields: dict[str, tuple[str, Any, Any]] = {}
    bases: tuple[type, ...] = (AgentSection,)
    for owner in _constructors(agent_class):
        # A built-in agent takes `**settings`, and lists them in a dataclass.
        if is_built_in(owner) and (settings := vars(owner).get("Settings")):
            bases = (settings, AgentSection)
        for field in _keyword_arguments(owner):
            fields.setdefault(field[0], field)
    names = (*(field.name for base in bases[:-1] for field in dataclasses.fields(base)), *fields)
    namespace = {"agent_class": agent_class, "argument_names": tuple(dict.fromkeys(names))}
    title = f"{agent_class.__name__}Section"
    return dataclasses.make_dataclass(
        title, fields.values(), bases=bases, namespace=namespace, frozen=True, kw_only=True
    )


def default_values(section: type[AgentSection]) -> dict[str, Any]:
    """Return the defaults that the agent's constructor gives, as plain data."""
    factories = {field.name: field.default_factory for field in dataclasses.fields(section)}
    return {"search_path": None} | {name: make() for name, make in factories.items() if make is not dataclasses.MISSING}


def _constructors(agent_class: type) -> Iterator[type]:
    """Yield the classes whose `__init__` gets keyword arguments: its own, and those that `**` passes them on to."""
    for owner in agent_class.__mro__[:-1]:
        if "__init__" in vars(owner):
            yield owner
            if not inspect.getfullargspec(vars(owner)["__init__"]).varkw:
                return


def _keyword_arguments(owner: type) -> Iterator[tuple[str, Any, Any]]:
    constructor = vars(owner)["__init__"]
    try:
        hints = typing.get_type_hints(constructor, include_extras=True)
    except NameError as error:
        raise UserError(f"{owner.__qualname__}.__init__ has an annotation that cannot be found: {error}.") from error
    _self, _context, *parameters = inspect.signature(constructor).parameters.values()
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind, default = hints.get(parameter.name, Any), parameter.default
        if default is parameter.empty:
            yield parameter.name, kind, dataclasses.field()
        elif _is_plain(plain := dataclasses.asdict(default) if dataclasses.is_dataclass(type(default)) else default):
            kind = type(default) if kind is Any and dataclasses.is_dataclass(default) else kind
            yield parameter.name, kind, dataclasses.field(default_factory=functools.partial(_as_in_yaml, plain))


def _as_in_yaml(value: Any) -> Any:
    return OmegaConf.to_container(OmegaConf.create([value]))[0]  # type: ignore[index]


def _is_plain(value: Any) -> bool:
    """Whether YAML can hold it. An argument with another default, such as a class, is no setting."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)

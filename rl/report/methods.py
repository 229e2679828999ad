"""Which runs are of one method, and what that is called."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rl.config.identity import essential, is_within
from rl.errors import UserError

# Runs that differ only in these and in bookkeeping are of one method.
_NOT_METHOD = ("seed", "env.game", "env.id", "env.factory", "env.task")
# Each stands for the many values that it sets.
_GROUPS = ("recipe", "network.name", "env.name")
# Among methods that differ in more settings than this, a name leaves out the values that most of them share.
_MOST_SETTINGS_NAMED = 2
_UNSET = "(unset)"
_MASKS = "agent.action_masks"


class Method(NamedTuple):
    settings: dict[str, Any]
    games: str | None  # If one agent plays several.


class Naming(NamedTuple):
    """A user's name for the runs that `which` picks: a method, some settings, or a directory."""

    name: str
    which: str


def methods_of(runs: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[Method]:
    """runs: the settings and the summary of each."""
    # Where no env gave masks, runs from before there were any are of one method with later ones.
    masked_kinds = {settings["env"]["name"] for settings, summary in runs if summary.get("masked")}
    methods = []
    for settings, summary in runs:
        own = {key: value for key, value in essential(settings).items() if not is_within(key, _NOT_METHOD)}
        if settings["env"]["name"] in masked_kinds:
            own[_MASKS] = bool(settings["agent"].get("action_masks"))
        else:
            own.pop(_MASKS, None)
        methods.append(Method(own, summary["task"] if summary.get("games") else None))
    return methods


def name_runs(methods: list[Method], sources: list[set[Path]], namings: Sequence[Naming]) -> list[str]:
    """Return the name of each run's method. sources: the resolved directories through which each run was given."""
    automatic = describe(methods)
    chosen: dict[int, Naming] = {}
    for naming in namings:
        for run in _picked(naming, methods, automatic, sources):
            if (other := chosen.setdefault(run, naming)).name != naming.name:
                raise UserError(
                    f"--name would call some runs of {automatic[run]} both {other.name!r} and {naming.name!r}. "
                    f"Add a setting to {other.which!r} or {naming.which!r}, so that each run gets one name."
                )
    names = list(automatic)
    for name in {naming.name for naming in namings}:
        runs = [run for run, naming in chosen.items() if naming.name == name]
        for run, text in zip(runs, _tell_apart(name, [methods[run] for run in runs]), strict=True):
            names[run] = text
    seen: dict[str, Method] = {}
    for name, method in zip(names, methods, strict=True):
        if seen.setdefault(name, method) != method:
            raise UserError(f"Two methods with different settings would be called {name!r}. Give one another --name.")
    return names


def in_order(names: set[str], namings: Sequence[Naming]) -> list[str]:
    """The user's names come first, as they were given. Numbers sort by their values."""

    def place(name: str) -> tuple[int, list[str | float], str]:
        exact = [index for index, naming in enumerate(namings) if name == naming.name]
        begun = [index for index, naming in enumerate(namings) if name.startswith(f"{naming.name} ")]
        parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", name)
        words = [float(part) if index % 2 else part for index, part in enumerate(parts)]
        return [*exact, *begun, len(namings)][0], words, name

    return sorted(names, key=place)


def describe(methods: list[Method], *, in_full: bool = False) -> list[str]:
    """Return each one's agent, the settings in which that agent's methods differ, and its games if it has several."""
    distinct = list({repr(method.settings): method.settings for method in methods}.values())
    texts = [" ".join([own["agent.name"], *_differences(own, distinct, in_full)]) for own in distinct]
    return [texts[distinct.index(settings)] + (f" on {games}" if games else "") for settings, games in methods]


def _differences(own: dict[str, Any], methods: list[dict[str, Any]], in_full: bool) -> list[str]:
    peers = [other for other in methods if other["agent.name"] == own["agent.name"]]
    groups = [key for key in _differing(peers) if key in _GROUPS]
    alike = [other for other in peers if all(other[key] == own[key] for key in groups)]
    keys = _differing(alike)
    shown = [key for key in keys if key in own]
    if len(keys) > _MOST_SETTINGS_NAMED and not in_full:
        shown = [key for key in keys if _stands_out(own.get(key, _UNSET), [each.get(key, _UNSET) for each in alike])]
    return [f"{key}={own.get(key, _UNSET)}" for key in groups + shown]


def _differing(methods: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for method in methods for key in method)
    return [key for key in keys if any(each.get(key, _UNSET) != methods[0].get(key, _UNSET) for each in methods)]


def _stands_out(own: Any, values: list[Any]) -> bool:
    """Whether it is not the value that most have. If there is none such, an unset key goes without saying."""
    usual = next((value for value in values if 2 * values.count(value) > len(values)), _UNSET)
    return own != usual


def _tell_apart(name: str, methods: list[Method]) -> list[str]:
    """Follow a user's name with whatever differs among the runs that got it."""
    if len({method.games for method in methods}) == 1:
        methods = [method._replace(games=None) for method in methods]
    if len({method.settings["agent.name"] for method in methods}) > 1:
        return [f"{name} {text}" for text in describe(methods)]
    return describe([method._replace(settings=method.settings | {"agent.name": name}) for method in methods])


def _picked(naming: Naming, methods: list[Method], automatic: list[str], sources: list[set[Path]]) -> list[int]:
    if not naming.name.strip() or not naming.which.strip():
        raise UserError("--name needs a name and what it is for, as in --name 'One step' agent.n_step=1")
    path = Path(naming.which).expanduser().resolve()
    words = re.split(r"\s+(?=[\w.]+=)", naming.which.strip())
    runs = (
        [run for run, given in enumerate(sources) if path in given]
        or [run for run, name in enumerate(automatic) if name == naming.which]
        or [run for run, method in enumerate(methods) if all(_holds(word, method.settings) for word in words)]
    )
    if not runs:
        known = "".join(f"\n  {name}" for name in in_order(set(automatic), ()))
        raise UserError(
            f"--name {naming.name!r} {naming.which!r} fits no run with a final score. After the name, give one of the "
            f"report's directories, settings such as 'dqn agent.n_step=3', or one of these methods:{known}"
        )
    return runs


def _holds(word: str, settings: dict[str, Any]) -> bool:
    """word: an agent's name, or key=value as a command or a report spells it."""
    key, _, text = word.partition("=") if "=" in word else ("agent.name", "", word)
    if key not in settings:
        key += ".name"  # Of a group, as in network=impala.
    if key not in settings:
        return False
    value = settings[key]
    if value is None or isinstance(value, bool):
        return text.lower() in (("none", "null") if value is None else (str(value).lower(),))
    with suppress(ValueError):
        if isinstance(value, int | float):
            return float(text) == value
    return text.replace(" ", "") == str(value).replace(" ", "")

"""What an Atari id, such as `Pong-ramNoFrameskip-v4`, says beside its game."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

_RAM = re.compile(r"-ram(?=((noframeskip|deterministic)?-v\d+)?$)", re.IGNORECASE)
_LEGACY = re.compile(r"(?P<skip>noframeskip|deterministic)?-v(?P<version>[04])$", re.IGNORECASE)
_WITHOUT_SKIP = r"NoFrameskip-v\g<version>"
_PATH = re.compile(r"\.(bin|a26|rom)$|^(?!(ale|resident)/[^/]*$).*/", re.IGNORECASE)
USUAL_TIMING: dict[str, Any] = {"repeat_prob": 0.25, "frameskip": 4}


def is_path(game: object) -> bool:
    """Whether it points to a ROM's file, and is not a game's name or id."""
    return isinstance(game, os.PathLike) or bool(_PATH.search(str(game).strip()))


def observes_ram(game: object) -> bool:
    return isinstance(game, str) and not is_path(game) and bool(_RAM.search(game.strip()))


def without_ram(game: str) -> str:
    return _RAM.sub("", game.strip())


def color_mode_of(game: object, chosen: str | None) -> str:
    if not observes_ram(game):
        return chosen or "gray"
    if chosen not in (None, "ram"):
        raise ValueError(f"{game} observes RAM, so color_mode={chosen} cannot apply. Name {without_ram(str(game))}.")
    return "ram"


def timing_of(games: Sequence[object], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `repeat_prob` and `frameskip` that legacy ids mean, where those are not `chosen`.

    A `NoFrameskip` id leaves the skip to the preprocessing, which is part of our env, so it keeps the usual one.
    """
    meant, timing = [_timing(game) for game in games], {}
    for key, usual in USUAL_TIMING.items():
        if chosen.get(key) is not None or not any(key in each for each in meant):
            continue
        values = [each.get(key, usual) for each in meant]
        if None in values:
            game = str(games[values.index(None)])
            raise ValueError(
                f"In Gymnasium {game} skips 2 to 4 frames at random, and this env cannot. "
                f"Name {_LEGACY.sub(_WITHOUT_SKIP, game.strip())} for its usual skip of 4, or give frameskip."
            )
        if len(set(values)) > 1:
            raise ValueError(f"The games {list(games)} differ in {key}: {values}. Give one {key} for all.")
        timing[key] = values[0]
    return timing


def _timing(game: object) -> dict[str, Any]:
    """Return what a `-v0` or `-v4` id sets in Gymnasium. A `frameskip` of None is a random one."""
    name = game.strip().lower() if isinstance(game, str) else ""
    if name.startswith("resident/") or is_path(game) or not (match := _LEGACY.search(name)):
        return {}
    timing: dict[str, Any] = {"repeat_prob": 0.25 if match["version"] == "0" else 0.0}
    if match["skip"] == "deterministic":
        timing["frameskip"] = 3 if "invaders" in name else 4
    elif not match["skip"]:
        timing["frameskip"] = None
    return timing

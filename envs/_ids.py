"""What an Atari id, such as `Pong-ram-v4`, says beside its game."""

import re

_RAM = re.compile(r"-ram(?=((noframeskip|deterministic)?-v\d+)?$)", re.IGNORECASE)


def observes_ram(game: object) -> bool:
    return isinstance(game, str) and bool(_RAM.search(game.strip()))


def without_ram(game: str) -> str:
    return _RAM.sub("", game.strip())


def color_mode_of(game: object, chosen: str | None) -> str:
    if not observes_ram(game):
        return chosen or "gray"
    if chosen not in (None, "ram"):
        raise ValueError(f"{game} observes RAM, so color_mode={chosen} cannot apply. Name {without_ram(str(game))}.")
    return "ram"


def stickiness_advice(game: object, key: str) -> str | None:
    """Return a warning for a user who names a game by an id without sticky actions, and leaves them on."""
    if not isinstance(game, str) or not game.strip().lower().endswith("-v4"):
        return None
    return (
        f"In Gymnasium {game} has no sticky actions, but here an id sets neither those nor the frame skip. "
        f"Give {key}=0 for none, or {key}=0.25 to keep them."
    )

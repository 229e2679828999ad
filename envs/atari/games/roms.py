"""Find a ROM, which is one of ale-py's or a user's own, and its entry in the table of games."""

import hashlib
import importlib.util
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from envs._ids import is_path
from envs.atari.games.cartridges import CARTRIDGES, SIZES, guess_cartridge, types_for
from envs.atari.games.table import game_id, table

Rules = str | os.PathLike[str] | Mapping[str, Any]
# Ends the name of a ROM that would otherwise pass for a game of the table, whose reference scores do not apply to it.
CUSTOM = "_custom"


class Rom(NamedTuple):
    name: str
    image: bytes
    entry: dict[str, Any]  # It lacks "pal" only if the format has yet to be probed.

    @property
    def has_rewards(self) -> bool:
        return bool(self.entry.keys() & {"score", "reward"})


def find_rom(game: str | os.PathLike[str], rules: Rules | None) -> Rom:
    """Read the ROM that `game` names or points to. `rules` add to its entry, or replace keys of it.

    A file is known by its checksum alone. Only a game of the table, under its own rules, has that game's name.
    """
    if not isinstance(game, str | os.PathLike):
        raise ValueError(f"game must be a name or a path, or a list of them, not {game!r}.")
    if is_path(game):
        image = _read_own(Path(game).expanduser())
        known = _game_of(image)
    else:
        known = game_id(str(game))
        image = _read_bundled(known)
    name, own_entry = known or Path(game).stem, known and _entry_of(known)
    entry = (own_entry or {"cartridge": guess_cartridge(image)}) | _read_rules(rules)
    kind = entry["cartridge"]
    if not isinstance(kind, str) or kind not in CARTRIDGES or len(image) not in CARTRIDGES[kind].sizes:
        fitting = ", ".join(types_for(len(image)))
        raise ValueError(f"A ROM of {len(image)} bytes cannot be a {kind!r} cartridge. It can be {fitting}.")
    return Rom(name + CUSTOM if name in table() and entry != own_entry else name, image, entry)


def is_bundled(rom: Rom) -> bool:
    """Whether it is ale-py's game of that name."""
    return _checksums().get(f"{rom.name}.bin") == _md5(rom.image)


def _bundled_folder() -> Path:
    # Not imported: that would load ALE itself and register its envs.
    spec = importlib.util.find_spec("ale_py")
    if spec is None or spec.origin is None:
        raise ValueError("The ROMs come with ale-py, which is not installed. Run `pip install ale-py`.")
    return Path(spec.origin).with_name("roms")


def _checksums() -> dict[str, str]:
    return json.loads((_bundled_folder() / "md5.json").read_text())


def _md5(image: bytes) -> str:
    return hashlib.md5(image, usedforsecurity=False).hexdigest()


def _read_bundled(game: str) -> bytes:
    elsewhere = os.environ.get("ALE_ROMS_DIR")
    path = Path(elsewhere or _bundled_folder()) / f"{game}.bin"
    remedy = "Correct or unset ALE_ROMS_DIR." if elsewhere else "Run `pip install --force-reinstall --no-deps ale-py`."
    try:
        image = path.read_bytes()
    except OSError as error:
        raise ValueError(f"The ROM of {game} cannot be read from {path}: {error.strerror}. {remedy}") from None
    if _md5(image) != _checksums()[path.name]:
        raise ValueError(f"The ROM of {game} at {path} has been altered, so its rules would not apply. {remedy}")
    return image


def _read_own(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        if path.is_file() and not types_for(size):
            raise ValueError(f"The ROM {path} has {size} bytes. Supported cartridges have one of {SIZES}.")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"The ROM {path} cannot be read: {error.strerror}. Check the path.") from None


def _game_of(image: bytes) -> str | None:
    name = {digest: Path(file).stem for file, digest in _checksums().items()}.get(_md5(image))
    return name if name in table() else None


def _entry_of(game: str) -> dict[str, Any]:
    return {"pal": False, **table()[game]}


def _read_rules(rules: Rules | None) -> dict[str, Any]:
    if rules is None or isinstance(rules, Mapping):
        return dict(rules or {})
    if isinstance(rules, str) and not rules.lower().endswith(".toml"):
        return _entry_of(game_id(rules))
    try:
        return tomllib.loads(Path(rules).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"The rules in {rules} cannot be read: {error}. They must be a UTF-8 TOML file.") from None

"""Finding a ROM and the table entry that goes with it: one of ale-py's, or a user's own."""

import hashlib
import importlib.util
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from envs.atari._games import HARDWARE_KEYS, game_id, table

# For each cartridge type: the kernel's number for its bank switching, and the sizes that its image may have.
CARTRIDGES = {
    "2K": (0, [2048]),
    "4K": (0, [4096]),
    "F8": (1, [8192]),
    "F8SC": (1, [8192]),
    "F6": (2, [16384]),
    "F6SC": (2, [16384]),
    "E0": (3, [8192]),
    "FE": (4, [8192]),
    "DPC": (5, [10240, 10495, 10496]),
}
_SIZES = sorted({size for _, sizes in CARTRIDGES.values() for size in sizes})

Rules = str | os.PathLike[str] | Mapping[str, Any]


class Rom(NamedTuple):
    name: str
    image: bytes
    entry: dict[str, Any]  # It lacks "pal" only if the format has yet to be probed.


def find_rom(game: str | os.PathLike[str], rules: Rules | None) -> Rom:
    """Read the ROM that `game` names or points to. `rules` add to its entry, or replace keys of it."""
    if isinstance(game, os.PathLike) or str(game).lower().endswith((".bin", ".a26", ".rom")):
        name, image = Path(game).stem, _read_own(Path(game).expanduser())
        entry = _hardware_of(image)
    else:
        name = game_id(game)
        image, entry = _read_bundled(name), {"pal": False, **table()[name]}
    entry |= _read_rules(rules)
    kind = entry["cartridge"]
    if not isinstance(kind, str) or kind not in CARTRIDGES or len(image) not in CARTRIDGES[kind][1]:
        fitting = ", ".join(each for each, (_, sizes) in CARTRIDGES.items() if len(image) in sizes)
        raise ValueError(f"A ROM of {len(image)} bytes cannot be a {kind!r} cartridge. It can be {fitting}.")
    return Rom(name, image, entry)


def guess_cartridge(image: bytes) -> str:
    """Tell the type from the size, from the hotspots that the code names and from what a Superchip would hide."""
    if len(image) == 8192:
        absolute_access = rb"[\x0c\x2c\x8c-\x8e\x99\x9d\xac-\xae\xb9\xbd\xcd]"
        e0 = len(re.findall(absolute_access + rb"[\xe0-\xf7][\x1f\x3f\x5f\x7f\x9f\xbf\xdf\xff]", image))
        f8 = len(re.findall(absolute_access + rb"[\xf8\xf9][\x1f\x3f\x5f\x7f\x9f\xbf\xdf\xff]", image))
        if e0 > max(2 * f8, 4):
            return "E0"
        if not f8 and re.search(rb"\x20.[\xd0-\xdf]", image[:4096], re.DOTALL):
            return "FE"
    kind = next(each for each, (_, sizes) in CARTRIDGES.items() if len(image) in sizes)
    blank_start = all(len(set(image[bank : bank + 256])) == 1 for bank in range(0, len(image), 4096))
    return kind + "SC" if kind in ("F8", "F6") and blank_start else kind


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
        if path.is_file() and size not in _SIZES:
            raise ValueError(f"The ROM {path} has {size} bytes. Supported cartridges have one of {_SIZES}.")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"The ROM {path} cannot be read: {error.strerror}. Check the path.") from None


def _hardware_of(image: bytes) -> dict[str, Any]:
    known = {digest: table().get(Path(file).stem) for file, digest in _checksums().items()}.get(_md5(image))
    if known is None:
        return {"cartridge": guess_cartridge(image)}
    return {"pal": False} | {key: known[key] for key in HARDWARE_KEYS if key in known}


def _read_rules(rules: Rules | None) -> dict[str, Any]:
    if rules is None or isinstance(rules, Mapping):
        return dict(rules or {})
    if isinstance(rules, str) and not rules.lower().endswith(".toml"):
        return {"pal": False, **table()[game_id(rules)]}
    try:
        return tomllib.loads(Path(rules).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"The rules in {rules} cannot be read: {error}. They must be a UTF-8 TOML file.") from None

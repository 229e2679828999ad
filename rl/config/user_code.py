"""The user's code that settings name, and finding it again from another folder."""

import filecmp
import hashlib
import importlib
import re
import sys
from pathlib import Path
from typing import Any

from envs._names import split_file_name
from rl.config.schema import flatten
from rl.errors import UserError

# What can do no more than change an env's observations and rewards.
_HARMLESS = re.compile(r"rl\.\w+Agent|(gymnasium\.wrappers(\.vector)?|envs\.wrappers)\.(?!RecordVideo)[A-Z]\w*")


def outside_code(settings: dict[str, Any]) -> list[str]:
    """Return the names in plain settings that would import or call code other than ours and Gymnasium's wrappers."""
    values = flatten(settings)
    names = [values.get(key) for key in ("agent._target_", "network.encoder._target_", "env.factory")]
    if ":" in str(values.get("env.id")):  # Gymnasium imports the module before the colon.
        names.append(values["env.id"])
    for entries in (values.get("env.wrappers"), values.get("callbacks")):
        if isinstance(entries, list):
            names += [each.get("_target_") if isinstance(each, dict) else each for each in entries]
    return [str(name) for name in names if name and not _HARMLESS.fullmatch(str(name))]


def file_digests(settings: dict[str, Any], folder: Path) -> dict[str, str]:
    """Return a digest of the file behind each name of code, and each ROM's path, that is found from `folder`."""
    games = settings["env"].get("game") or []
    names = [*outside_code(settings), *([games] if isinstance(games, str) else games)]
    names += filter(None, [settings["env"].get("rules")])
    folders = {settings["agent"]["_target_"]: Path(settings["agent"]["search_path"] or folder)}
    files = {name: source_file(name, folders.get(name, folder)) for name in names}
    return {name: digest_of(file.read_bytes()) for name, file in files.items() if file.is_file()}


def locate(name: str, digest: str, folder: Path) -> str:
    """Return a name that means what it meant in `folder`, or an equal file in the current directory if that is gone."""
    if source_file(name, folder).is_file():
        return name if folder == Path.cwd() else name_from(folder, name)
    if (here := source_file(name, Path.cwd())).is_file() and digest_of(here.read_bytes()) == digest:
        return name
    raise UserError(f"The run's {name} is no longer in {folder}. Say where it is now with search_path=DIR.")


def name_from(folder: Path, name: str) -> str:
    """Return a name that means the code in `folder`, if that has it, whatever the current directory holds."""
    folder = folder.expanduser().resolve()  # It stays on the path, where a relative one would follow the directory.
    source = source_file(name, folder)
    if not source.is_file():
        return name
    if parts := split_file_name(name):
        return f"{source}:{parts[1]}"
    if source.suffix != ".py":
        return str(source)
    _import_from(str(folder), _module_name(name), source)
    return name


def source_file(name: str, folder: Path) -> Path:
    """Return the file that a name of code, or a ROM's path, would have in `folder`."""
    if parts := split_file_name(name):
        return folder / parts[0].expanduser()
    if Path(name).suffix.lower() in (".bin", ".a26", ".rom", ".toml") or ("/" in name and ":" not in name):
        return folder / Path(name).expanduser()
    return folder / f"{_module_name(name).replace('.', '/')}.py"


def _module_name(name: str) -> str:
    return name.partition(":")[0] if ":" in name else name.rpartition(".")[0]


def _import_from(folder: str, name: str, source: Path) -> None:
    """Import a module with its folder first on the path. Afterwards the folder is last, so that it hides no package."""
    sys.path.insert(0, folder)
    try:
        found = Path(importlib.import_module(name).__file__ or "")
    except ImportError as error:
        advice = f"If a package hides its folder, name it by its file: {source.relative_to(folder)}:Name."
        raise UserError(f"Cannot import {source}: {error}. {advice}") from error
    finally:
        sys.path.remove(folder)
        # An env's workers import it again, and must not find the current directory's first.
        if folder not in sys.path:
            here = str(Path.cwd())
            sys.path.insert(sys.path.index(here) if sys.path[-1] == here else len(sys.path), folder)
    if not (found.is_file() and filecmp.cmp(found, source, shallow=False)):
        raise UserError(f"{source} cannot be imported: {name} already means {found}. Rename it, or write file.py:Name.")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

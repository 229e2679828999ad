"""Import what a user names, as "module.Name" or "path/to/file.py:Name". Workers import this file."""

import functools
import importlib.machinery
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

_OUR_PACKAGES = ("envs", "rl", "conf")


def resolve(name: str) -> Any:
    parts = split_file_name(name)
    try:
        if parts is None:
            return pkgutil.resolve_name(name)
        return functools.reduce(getattr, parts[1].split("."), _import_file(parts[0].expanduser().resolve()))
    except (ImportError, AttributeError, ValueError, FileNotFoundError) as error:
        raise ValueError(f"Cannot import {name} ({error}). {_advice(name, error)}") from error


def split_file_name(name: str) -> tuple[Path, str] | None:
    """Return the two parts of "path/to/file.py:Name", or None if `name` is not of that form."""
    path, _, attribute = name.rpartition(":")
    return (Path(path), attribute) if path.endswith(".py") else None


def target_and_options(named: Any, kind: str) -> tuple[Any, dict[str, Any]]:
    """Split an entry of a list of wrappers or callbacks: a name, a class, or a dict of `_target_` and arguments."""
    options = dict(named) if isinstance(named, Mapping) else {"_target_": named}
    if (target := options.pop("_target_", None)) is None:
        raise ValueError(f"The {kind} {named} has no _target_. Name its class with that key.")
    return target, options


def accepts(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def _import_file(path: Path) -> ModuleType:
    """Import a file. Its folder becomes a package with a unique name, so that it can import the files beside it."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    package = f"_folder_{crc32(bytes(path.parent)):08x}"
    if package not in sys.modules:
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(path.parent)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # Last, so that it hides no package.
    importlib.invalidate_caches()
    return importlib.import_module(f"{package}.{path.stem}")


def _advice(name: str, error: Exception) -> str:
    missing = getattr(error, "name", None) if isinstance(error, ImportError) else None
    parts = split_file_name(name)
    package = (missing or name).replace(":", ".").partition(".")[0]
    if package in _OUR_PACKAGES and parts and missing:
        return (
            f"Here `{package}` is Resident RL's package, and not a folder of yours. Import the files beside "
            f"{parts[0].name} as `from .other import Name`, or rename the folder."
        )
    if package in _OUR_PACKAGES and not parts and Path(package).resolve() != Path(__file__).parents[1] / package:
        module, _, attribute = name.replace(":", ".").rpartition(".")
        file = f"{module.replace('.', '/')}.py:{attribute}"
        return f"Resident RL's package `{package}` hides any folder of yours with that name. Write it as {file}."
    if parts:
        return "A relative path starts from the current directory."
    return "Write it as module.Name, with the module installed or in the current directory, or as path/to/file.py:Name."

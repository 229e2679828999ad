"""Make a module's name mean in a worker what it means in the parent, whatever the path would find first."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any


class ParentsModules:
    """A finder for `sys.meta_path`, of the top-level modules of the process that made it, but for installed ones."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[str | None, list[str] | None]] = {}
        for name, module in list(sys.modules.items()):
            spec = None if "." in name else getattr(module, "__spec__", None)
            if isinstance(spec, ModuleSpec) and spec.name == name:
                folders = spec.submodule_search_locations
                place = spec.origin or next(iter(folders or ()), "")
                if place and not place.startswith((sys.prefix, sys.base_prefix)) and Path(place).exists():
                    self._places[name] = spec.origin, folders and list(folders)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in self._places:
            return None
        file, folders = self._places[name]
        spec = importlib.util.spec_from_file_location(name, file) if file else ModuleSpec(name, None)
        if spec:
            spec.submodule_search_locations = folders
        return spec

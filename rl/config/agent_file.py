"""The YAML file of a user's own agent."""

import dataclasses
from pathlib import Path
from typing import Any

from rl.config.agent_section import module_file
from rl.config.schema import flatten
from rl.config.sections import Config
from rl.config.yaml_file import read_yaml
from rl.errors import UserError


def is_agent_file(choice: object) -> bool:
    return isinstance(choice, str | Path) and str(choice).lower().endswith((".yaml", ".yml"))


def with_agent_file(overrides: dict[str, Any]) -> dict[str, Any]:
    """If `agent` names a file, put the file's values under the others. `agent` is then what it builds on, or absent."""
    if not is_agent_file(overrides.get("agent")):
        return overrides
    others = dict(overrides)
    path = Path(others.pop("agent")).expanduser()
    if not path.is_file():
        raise UserError(f"agent={path} is not a file. Give the path of a YAML file that has a _target_.")
    content = read_yaml(path)
    bases = content.pop("defaults", [])
    bases = [name for name in (bases if isinstance(bases, list) else [bases]) if name != "_self_"]
    if len(bases) > 1:
        raise UserError(f"{path} has defaults {bases}. Name one agent there, and choose the rest as `network: nature`.")

    # At the top level, what is not a section or a key of the run is the agent's.
    top_level = {field.name for field in dataclasses.fields(Config)}
    values = {
        key if key.partition(".")[0] in top_level else f"agent.{key}": value for key, value in flatten(content).items()
    }
    if "agent._target_" not in values and not bases:
        raise UserError(f"{path} names no class. Add a line such as `_target_: my_module.MyAgent`.")
    if "agent._target_" in values:
        values.setdefault("agent.search_path", _search_path(path, str(values["agent._target_"])))
    return {"agent.name": path.stem} | values | ({"agent": bases[0]} if bases else {}) | others


def _search_path(path: Path, target: str) -> str | None:
    """Return the folder, at or above the file, that holds the target's module. An installed module needs none."""
    folders = (folder for folder in [*path.resolve().parents, Path.cwd()] if module_file(target, folder).is_file())
    return next(map(str, folders), None)

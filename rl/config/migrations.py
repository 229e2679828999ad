"""Bring a stored config up to this version's format."""

from pathlib import Path
from typing import Any, NamedTuple

from rl.errors import UserError

# The version of `config.yaml`, and of the `policy.pt` beside it.
FORMAT = 2


class AddedKey(NamedTuple):
    format: int  # The first that has it.
    section: str
    names: tuple[str, ...]  # The choices for that section that have it.
    key: str
    old_value: Any  # What gives the behaviour of the formats before.


ADDED_KEYS = (
    AddedKey(2, "env", ("atari",), "translate", old_value=False),
    AddedKey(2, "agent", ("dqn", "rainbow", "btr"), "_target_", old_value="rl.QAgent"),
    AddedKey(2, "agent", ("a2c",), "_target_", old_value="rl.A2CAgent"),
    AddedKey(2, "agent", ("pqn",), "_target_", old_value="rl.PQNAgent"),
)


def migrate(settings: dict[str, Any], path: Path) -> None:
    """Take the format out of `settings`, which were read from `path`, and add the keys that came after it."""
    found = settings.pop("format")
    if type(found) is not int or not 1 <= found <= FORMAT:
        raise UserError(f"{path} has format {found}, and this version reads 1 to {FORMAT}. Upgrade resident-rl.")
    for added in ADDED_KEYS:
        section = settings.get(added.section)
        if found < added.format and isinstance(section, dict) and section.get("name") in added.names:
            section.setdefault(added.key, added.old_value)

"""Whether a stored run may run the code that it names, and read the environment.

Each run that this user writes leaves an empty file in their state directory, named after a digest of the settings that
could do harm. So their own runs open wherever they are moved, and a run that someone else wrote or edited does not.
"""

import hashlib
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl.config.interpolation import as_written, interpolations
from rl.config.schema import flatten, is_within
from rl.config.user_code import outside_code
from rl.errors import UserError

_REACH_CODE = ("env", "agent", "network.encoder", "callbacks", "log.wandb", "search_path")
# These arguments of `wandb.init` choose where it writes, and which server gets the user's key.
_WANDB_PLACES = ("log.wandb.dir", "log.wandb.settings")


def remember(settings: dict[str, Any]) -> None:
    """Record that this user wrote a run with these settings. With no writable home, they will be asked instead."""
    if _risks(written := as_written(settings)):
        with suppress(OSError):
            record = _record(written)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def require_trust(stored: dict[str, Any], path: Path, *, named: Collection[str] = ()) -> None:
    """Refuse someone else's settings that name code or read the environment. named: what the user names too."""
    risks = [risk for risk in _risks(stored) if risk not in named]
    if risks and not _record(stored).exists():
        raise UserError(
            f"{path} would run or read {', '.join(risks)}, and there is no record that you wrote it. If you trust it, "
            "add trust_code=true, or pass trust_code=True in Python."
        )


def _risks(stored: dict[str, Any]) -> list[str]:
    values = flatten(stored)
    risks = [*outside_code(stored), *(f"{key}={values[key]}" for key in values if is_within(key, _WANDB_PLACES))]
    if values.get("agent.search_path") and values.get("agent._target_") not in risks:
        risks.append(str(values["agent.search_path"]))
    return list(dict.fromkeys(risks + interpolations(stored)))


def _record(stored: dict[str, Any]) -> Path:
    # Numbers are left out, so that a user may edit them.
    texts = {key: value for key, value in flatten(stored).items() if isinstance(value, str | list)}
    reaching = sorted(item for item in texts.items() if is_within(item[0], _REACH_CODE))
    digest = hashlib.sha256(json.dumps([reaching, sorted(_risks(stored))]).encode()).hexdigest()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "resident-rl/trusted", digest)

"""The installed commands. Unlike `rl`, `envs` and `conf`, this name is not one that a user's project also has."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

# What each of our packages holds, and a folder of that name would not.
_MARKS = {"rl": "runs/run_dir.py", "envs": "atari/games/games.toml", "conf": "sweep/atari57.yaml"}


def _command(name: str) -> Callable[[], None]:
    def main() -> None:
        for package, mark in _MARKS.items():
            spec = importlib.util.find_spec(package)
            places = list(spec.submodule_search_locations or [str(spec.origin)]) if spec else []
            if places and not Path(places[0], mark).exists():
                sys.exit(
                    f"error: {places[0]} hides Resident RL's package `{package}`. Take {Path(places[0]).parent} out of "
                    f"PYTHONPATH and name your code as {package}/file.py:Name, or rename it."
                )
        getattr(importlib.import_module("rl.cli"), name)()

    return main


train, evaluate, report, check = map(_command, ("main", "evaluate_main", "report_main", "check_main"))

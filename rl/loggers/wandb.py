"""Sends a run's scalars, histograms and images to Weights & Biases."""

import importlib.util
import inspect
import json
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from rl.config.sections import Config
from rl.errors import UserError, missing_extra, suggest
from rl.files import write_atomically, writing
from rl.loggers.base import Logger
from rl.loggers.media import Histogram


def require_wandb(arguments: dict[str, Any]) -> None:
    if not importlib.util.find_spec("wandb"):
        raise missing_extra("log.wandb", "wandb")
    import wandb

    known = inspect.signature(wandb.init).parameters
    if name := min(arguments.keys() - known.keys(), default=None):
        raise UserError(f"log.wandb.{name} is not an argument of wandb.init. {suggest(name, known)}")


def _run_id(directory: Path, chosen: str | None) -> str:
    """Return the id of a directory's W&B run. A copy gets a new one, even if it inherits the user's `chosen` id."""
    id_file, owner_file = directory / "wandb" / "id.txt", directory / "wandb" / "owner.json"
    # A move keeps the inode, and a network file system that renumbers its inodes keeps the path. A copy keeps neither.
    here = {"path": str(directory.resolve()), "inode": directory.stat().st_ino, "chosen": chosen}
    owner = here | {"chosen": None}
    with suppress(FileNotFoundError, ValueError):
        owner |= json.loads(owner_file.read_bytes())
    is_copy = owner["path"] != here["path"] and owner["inode"] != here["inode"]
    if chosen and chosen != owner["chosen"]:
        run_id = str(chosen)
    elif id_file.exists() and not is_copy:
        run_id = id_file.read_text()
    else:
        run_id = uuid.uuid4().hex[:12]
    id_file.parent.mkdir(exist_ok=True)
    write_atomically(id_file, run_id.encode())
    write_atomically(owner_file, json.dumps(here).encode())
    return run_id


class WandbLogger(Logger):
    """Logs to one W&B run, also after a resume. Steps may then go back, so they are a metric and not W&B's `step`."""

    def __init__(self, config: Config, directory: Path) -> None:
        import wandb

        ours: dict[str, Any] = {
            "name": directory.resolve().name,
            "dir": directory,
            "resume": "allow",
        }
        # Several runs may share the process, and its console.
        ours |= {"reinit": "create_new", "settings": {"console": "off"}}
        theirs = config.for_user_code(config.log.wandb)
        settings = config.as_dict() | config.log.wandb.get("config", {})
        with writing():
            theirs["id"] = _run_id(directory, theirs.get("id"))
        arguments: dict[str, Any] = ours | theirs | {"config": settings, "allow_val_change": True}
        try:
            self._run = wandb.init(**arguments)
        except (wandb.Error, ValueError) as error:
            advice = "Run `wandb login`, or set log.wandb.mode=offline"
            raise UserError(f"Weights & Biases did not start: {str(error).rstrip('.')}. {advice}.") from error
        self._run.define_metric("*", step_metric="step")

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        self._run.log({**scalars, "step": step})

    def add_histogram(self, tag: str, histogram: Histogram, step: int) -> None:
        import wandb

        self._run.log({tag: wandb.Histogram(np_histogram=histogram), "step": step})

    def add_image(self, tag: str, image: Image.Image, step: int) -> None:
        import wandb

        with writing():
            self._run.log({tag: wandb.Image(image), "step": step})

    def close(self, *, failed: bool = False) -> None:
        self._run.finish(exit_code=int(failed))

"""What the commands, and a sweep's workers, set for the whole process. This must run before torch is imported."""

import gc
import importlib
import logging
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from tqdm import tqdm

from rl.loggers.terminal import job_name

_OUR_FOLDERS = tuple(f"{Path(__file__).parents[2] / name}{os.sep}" for name in ("rl", "envs"))
_format_warning = warnings.formatwarning


def set_up_process() -> None:
    share_cores()
    # Streams that share one of CUDA's queues, of which there are 8 by default, wait for each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    logger = logging.getLogger("rl")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_Console()], False
    warnings.formatwarning = _format_ours_plainly  # type: ignore[assignment]
    # A user's env or encoder may be a file in the current directory. It comes last, so it hides no package but an
    # editable one that is not yet imported.
    for package in ("envs", "conf"):
        importlib.import_module(package)
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def import_for_good(name: str) -> ModuleType:
    """Import a large module, and keep the garbage collector from visiting its objects, then or later."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def share_cores() -> None:
    """Make idle threads spin only briefly, unless the user has chosen. OpenMP reads this when torch loads it.

    By default they spin for milliseconds, and a run slows fourfold beside one busy process. Even with a count of
    10,000 it is three times slower there than with one thread.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "passive"
        os.environ.setdefault("GOMP_SPINCOUNT", "300")


def _format_ours_plainly(message: Warning | str, category: type[Warning], filename: str, *rest: Any) -> str:
    is_ours = category is UserWarning and filename.startswith(_OUR_FOLDERS)
    return f"warning: {message}\n" if is_ours else _format_warning(message, category, filename, *rest)


class _Console(logging.Handler):
    """Prints above the progress bar: news to stdout, warnings to stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        job = f"[{name}] " if (name := job_name()) else ""
        tqdm.write((f"{record.levelname.lower()}: " if is_warning else "") + job + record.getMessage(), file=stream)
        stream.flush()

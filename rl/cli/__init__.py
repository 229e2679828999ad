"""The commands. This package alone imports Hydra and the envs."""

import importlib
import logging
import os
import sys

from tqdm import tqdm

from rl.errors import UserError


def main() -> None:
    """`resident-train`, and `python train.py`."""
    run_command("rl.cli.train")


def evaluate_main() -> None:
    """`resident-eval`."""
    run_command("rl.cli.evaluate")


def check_main() -> None:
    """`resident-check`."""
    run_command("rl.cli.check")


def run_command(module: str) -> None:
    """Call the module's `main(arguments)`. It is imported late, and what a user can put right gets no traceback."""
    share_cores()
    logger = logging.getLogger("rl")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_Console()], False
    try:
        importlib.import_module(module).main(sys.argv[1:])
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def share_cores() -> None:
    """Make idle threads spin only briefly, unless the user has chosen. OpenMP reads this when torch loads it.

    By default they spin for milliseconds, and a run slows fourfold beside one busy process. Never spinning costs about
    15% on idle cores, since every operator must then wake its threads.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "passive"
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


class _Console(logging.Handler):
    """Prints above the progress bar: news to stdout, warnings to stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        tqdm.write(("warning: " if is_warning else "") + record.getMessage(), file=stream)
        stream.flush()

"""The commands, which parse their arguments and print."""

import sys

from rl.errors import EnvError, UserError
from rl.loggers.terminal import outlive_terminal
from rl.runs.process import import_for_good, set_up_process


def main() -> None:
    """`resident-train`, and `python train.py`."""
    if {"-sc", "--shell-completion", "--hydra-help"} & set(sys.argv):
        run_command("rl.cli.completion")
        return
    if not {"-h", "--help", "--cfg"} & set(sys.argv):
        outlive_terminal()
    run_command("rl.cli.train")


def evaluate_main() -> None:
    """`resident-eval`."""
    run_command("rl.cli.evaluate")


def check_main() -> None:
    """`resident-check`."""
    run_command("rl.cli.check")


def report_main() -> None:
    """`resident-report`."""
    run_command("rl.cli.report")


def run_command(module: str) -> None:
    """Call the module's `main(arguments)`. It is imported late, and an error that a user can fix gets no traceback."""
    set_up_process()
    try:
        import_for_good(module).main(sys.argv[1:])
    except (UserError, EnvError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

"""`resident-train -sc` and `--hydra-help`. Hydra answers alone, and quickly, since this does not import torch."""

from collections.abc import Sequence

from rl.config.compose import Command, run_app


def main(arguments: Sequence[str]) -> None:
    run_app(Command(), arguments, print)

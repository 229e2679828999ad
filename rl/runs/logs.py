"""Every place that a run's scalars go to."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from rl.config.sections import Config
from rl.loggers.csv import CsvLogger
from rl.loggers.tensorboard import TensorBoardLogger
from rl.loggers.wandb import WandbRun
from rl.runs.run_dir import RunDir


class Logs:
    def __init__(self, board: TensorBoardLogger, others: list[CsvLogger | WandbRun]) -> None:
        self._places: list[TensorBoardLogger | CsvLogger | WandbRun] = [board, *others]
        self.add_clip = board.add_clip

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        for place in self._places:
            place.add_scalars(scalars, step)


@contextmanager
def open_logs(config: Config, directory: RunDir, *, step: int) -> Iterator[Logs]:
    with ExitStack() as stack:
        board = stack.enter_context(closing(TensorBoardLogger(directory.path, step=step)))
        board.add_config(config)
        others: list[CsvLogger | WandbRun] = [
            CsvLogger(directory.path / "metrics.csv", step=step, is_resumed=bool(config.resume))
        ]
        if config.log.wandb:
            others.append(wandb := WandbRun(config, directory.path))
            stack.push(lambda kind, *_: wandb.close(failed=kind is not None))
        yield Logs(board, others)

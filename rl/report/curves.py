"""Reads the curves that a run logged."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rl.loggers.csv import read_metrics
from rl.loggers.tensorboard import Log, first_logged_step, read_scalars


class Line(NamedTuple):
    """Scores against rising steps or seconds."""

    x: np.ndarray
    score: np.ndarray

    def at(self, places: np.ndarray) -> np.ndarray:
        """Interpolate linearly. The result is NaN before the first point and after the last."""
        return np.interp(places, self.x, self.score, left=np.nan, right=np.nan)

    def averaged(self, points: int) -> "Line":
        """Return at most so many points, each the mean of neighbours."""
        bounds = np.unique(np.arange(points + 1) * len(self.x) // points)
        return Line(*(np.add.reduceat(values, bounds[:-1]) / np.diff(bounds) for values in self))


def sample_together(lines: list[Line]) -> tuple[np.ndarray, np.ndarray]:
    """Return every x that any of the lines has, and their [lines, x] scores there."""
    x = np.unique(np.concatenate([line.x for line in lines]))
    return x, np.array([line.at(x) for line in lines])


def read_log(directory: Path, last_step: int = 0) -> Log:
    """Read `metrics.csv`, which is far quicker than TensorBoard's events, unless it is damaged or begins later."""
    first_step = first_logged_step(directory)
    with suppress(ValueError):
        _, rows = read_metrics(directory / "metrics.csv", last_step)
        if rows and (first_step is None or min(rows) <= first_step):
            return {step: {tag: float(cell) for tag, cell in row.items() if cell} for step, row in rows.items()}
    return read_scalars(directory)


def select(log: Log, *tags: str) -> np.ndarray:
    """Return [points, 1 + tags]: the step and the values, at each step that has them all."""
    table = np.array([[step, *(log[step].get(tag, np.nan) for tag in tags)] for step in sorted(log)])
    table = table.reshape(len(log), 1 + len(tags))
    return table[~np.isnan(table).any(axis=1)]

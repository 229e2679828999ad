"""Reads the curves that a run logged."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rl.loggers.csv import read_metrics

Log = dict[int, dict[str, float]]  # By step, and then by tag.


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


def read_log(directory: Path) -> Log:
    """Read `metrics.csv`, which is far quicker than TensorBoard's events, unless it is damaged or begins later.

    The first release wrote none, so its runs have one only from the step at which they were resumed.
    """
    first_step = next((event.step for event in _events(directory) if _scalars(event)), math.inf)
    with suppress(ValueError):
        _, rows = read_metrics(directory / "metrics.csv")
        if rows and min(rows) <= first_step:
            return {step: {tag: float(cell) for tag, cell in row.items() if cell} for step, row in rows.items()}
    log: Log = {}
    for event in _events(directory):
        if event.HasField("session_log"):  # A resumed run repeats the steps after its checkpoint.
            log = {step: scalars for step, scalars in log.items() if step < event.step}
        log.setdefault(event.step, {}).update(_scalars(event))
    return log


def select(log: Log, *tags: str) -> np.ndarray:
    """Return [points, 1 + tags]: the step and the values, at each step that has them all."""
    table = np.array([[step, *(log[step].get(tag, np.nan) for tag in tags)] for step in sorted(log)])
    table = table.reshape(len(log), 1 + len(tags))
    return table[~np.isnan(table).any(axis=1)]


def _events(directory: Path) -> Iterator[Any]:
    for path in sorted(directory.glob("events.out.tfevents.*")):
        yield from LegacyEventFileLoader(str(path)).Load()


def _scalars(event: Any) -> dict[str, float]:
    return {value.tag: value.simple_value for value in event.summary.value if value.HasField("simple_value")}

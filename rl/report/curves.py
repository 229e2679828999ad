"""Each run's training and evaluation scores, from its TensorBoard events."""

import csv
import io
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rl.loggers.csv import in_csv
from rl.report.events import read_tables
from rl.report.results import Result, Results


class Line(NamedTuple):
    """Scores against rising steps or seconds. It has at least one point."""

    x: np.ndarray
    score: np.ndarray

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return the scores on straight lines between its points, and NaN before the first and after the last."""
        return np.interp(places, self.x, self.score, left=np.nan, right=np.nan)

    def averaged(self, points: int) -> "Line":
        """Return at most so many points, each the mean of neighbours."""
        if len(self.x) <= points:
            return self
        bounds = np.arange(points + 1) * len(self.x) // points
        return Line(*(np.add.reduceat(values, bounds[:-1]) / np.diff(bounds) for values in self))


class Curve(NamedTuple):
    """What a run logged on one game."""

    run: Result
    training: np.ndarray  # [points, 3]: steps, seconds and the mean score since the last point. It may have none.
    evaluations: Line  # Against steps. The last is the final one.

    def training_against(self, axis: str) -> Line:
        return Line(self.training[:, ("steps", "seconds").index(axis)], self.training[:, 2])


def read_curves(results: Results) -> list[Curve]:
    curves = []
    for directory, group in groupby(results.finished, key=lambda run: run.directory):
        runs = list(group)
        training = [("time/seconds", f"episode/return{run.tag_suffix}") for run in runs]
        tables = read_tables(directory.path, [*training, *((f"eval/return{run.tag_suffix}",) for run in runs)])
        for run, points, evaluations in zip(runs, tables[: len(runs)], tables[len(runs) :], strict=True):
            curves.append(Curve(run, points, _evaluations(run, evaluations)))
    return curves


def write_csv(curves: list[Curve], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write("method,game,seed,steps,seconds,score\r\n")
        for run, points, _ in curves:
            # One format for all of a run's rows, which may be millions in a sweep. Nine digits hold any float32.
            label = io.StringIO()
            csv.writer(label).writerow(map(in_csv, (run.method, run.game, run.seed)))
            row = label.getvalue().removesuffix("\r\n").replace("%", "%%") + ",%d,%.9g,%.9g\r\n"
            file.write(row * len(points) % tuple(points.ravel().tolist()))


def _evaluations(run: Result, logged: np.ndarray) -> Line:
    """Of several at one step, the last counts. The summary has the final one, even if the events are gone."""
    scores = {step: score for step, score in logged.tolist() if step < run.steps} | {run.steps: run.score}
    return Line(*np.array(sorted(scores.items()), float).T)

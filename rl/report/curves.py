"""Learning curves, from the runs' TensorBoard events."""

import csv
import io
import math
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rl.report.events import read_curve
from rl.report.results import Result, Results
from rl.report.text import in_csv

AXES = {"steps": "agent steps", "seconds": "wall time, seconds"}
_POINTS = 100


class Curve(NamedTuple):
    """Each logged mean of a run's training scores."""

    run: Result
    steps: np.ndarray
    seconds: np.ndarray
    score: np.ndarray


def read_curves(results: Results) -> list[Curve]:
    curves = (Curve(run, *read_curve(run.directory.path, ("time/seconds", run.tag)).T) for run in results.finished)
    return [curve for curve in curves if len(curve.steps)]


def write_csv(curves: list[Curve], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write("method,game,seed,steps,seconds,score\r\n")
        for run, *columns in curves:
            # One format for all of a run's rows, which may be millions in a sweep. Nine digits hold any float32.
            label = io.StringIO()
            csv.writer(label).writerow(map(in_csv, (run.method, run.game, run.seed)))
            row = label.getvalue().removesuffix("\r\n").replace("%", "%%") + ",%d,%.9g,%.9g\r\n"
            file.write(row * len(columns[0]) % tuple(np.column_stack(columns).ravel().tolist()))


@matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
def draw(results: Results, curves: list[Curve], axis: str, path: Path) -> None:
    """Draw a panel for each game, with each method's mean over seeds and their range."""
    games, methods = sorted({result.game for result in results.finished}), list(results.grouped())
    seeds = defaultdict(list)
    for curve in curves:
        seeds[curve.run.game, curve.run.method].append((getattr(curve, axis), curve.score))
    columns = math.ceil(math.sqrt(len(games)))
    lines, width = math.ceil(len(games) / columns), max(6, 3.6 * columns)
    labels = {method: textwrap.fill(method, int(10 * width)) for method in methods}
    legend_lines = sum(label.count("\n") + 1 for label in labels.values())
    figure = Figure(figsize=(width, 2.8 * lines + 1 + 0.25 * legend_lines), layout="constrained")
    panels = {game: figure.add_subplot(lines, columns, place, title=game) for place, game in enumerate(games, 1)}
    handles = {}
    for (game, method), runs in seeds.items():
        # Only where every seed has a value.
        grid = np.linspace(max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs), _POINTS)
        values, colour = np.array([np.interp(grid, *run) for run in runs]), f"C{methods.index(method)}"
        (handles[method],) = panels[game].plot(grid, values.mean(axis=0), color=colour, marker=".", markevery=[-1])
        panels[game].fill_between(grid, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    for panel in panels.values():
        panel.set(xlabel=AXES[axis], ylabel="training score")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if handles:
        # Matplotlib hides a label that begins with an underscore.
        texts = [f" {labels[method]}" for method in handles]
        figure.legend(handles.values(), texts, loc="outside lower center", frameon=False)
    figure.savefig(path, dpi=100)

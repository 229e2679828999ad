"""Figures with a panel for each game."""

import math
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from rl.report import captions
from rl.report.canvas import COLUMN, PAGE, Canvas
from rl.report.curves import Curve, Line
from rl.report.results import Result, Results

AXES = {"steps": "Agent steps", "seconds": "Wall time, seconds"}
_POINTS = 100
_MOST_GAMES_IN_A_COLUMN, _MOST_PANELS_ACROSS = 4, 6


def draw_training(results: Results, curves: list[Curve], axis: str) -> Canvas:
    lines = {curve.run: curve.training_against(axis) for curve in curves if len(curve.training)}
    sentences = []
    if any(len(line.x) > _POINTS for line in lines.values()):
        sentences.append(f"A run's scores are averaged into at most {_POINTS} points.")
    if silent := len(curves) - len(lines):
        sentences.append(f"Left out for want of a training score: {captions.counted(silent, 'run')}.")
    averaged = {run: line.averaged(_POINTS) for run, line in lines.items()}
    return _draw(results, averaged, (AXES[axis], "Training score"), sentences)


def draw_evaluations(results: Results, curves: list[Curve]) -> Canvas:
    lines = {curve.run: curve.evaluations for curve in curves}
    sentences = captions.on_interpolation(_by_game_and_method(lines).values())
    return _draw(results, lines, (AXES["steps"], "Evaluation score"), sentences)


def _draw(results: Results, lines: dict[Result, Line], axes: tuple[str, str], sentences: list[str]) -> Canvas:
    canvas, panels = _lay_out(results, *axes)
    has_dots = False
    for (game, method), runs in _by_game_and_method(lines).items():
        x = np.unique(np.concatenate([run.x for run in runs]))
        scores = np.array([run.at(x) for run in runs])
        is_whole = np.isfinite(scores).all(axis=0)
        values = np.array([summarise(scores, axis=0) for summarise in (np.nanmean, np.nanmin, np.nanmax)])
        canvas.draw_band(panels[game], method, x, values, is_whole)
        has_dots |= not is_whole.all()
    for panel in panels.values():
        if panel.lines:
            panel.set_xlim(0, 1.04 * panel.dataLim.xmax)
        else:
            panel.text(0.5, 0.5, "no scores", ha="center", va="center", transform=panel.transAxes)
            panel.set(xticks=[], yticks=[])
    drawn = results.only(list(lines))
    labels, counts = captions.labels_and_counts(drawn)
    meaning = ["Line: the mean over runs. Band: the lowest to the highest run."] * captions.has_seeds(drawn)
    meaning += ["Dotted: only some of the runs have scores there."] * has_dots
    canvas.finish(labels, [*counts, *meaning, *sentences, *captions.on_all_runs(results)])
    return canvas


def _lay_out(results: Results, x_label: str, y_label: str) -> tuple[Canvas, dict[str, Axes]]:
    games = sorted({run.game for run in results.finished})
    width = COLUMN if len(games) <= _MOST_GAMES_IN_A_COLUMN else PAGE
    columns = (
        min(len(games), 2) if width == COLUMN else min(math.ceil(math.sqrt(1.5 * len(games))), _MOST_PANELS_ACROSS)
    )
    height = math.ceil(len(games) / columns) * (0.6 * width / columns + 0.1) + 0.1
    canvas = Canvas(list(results.methods), width=width, height=height)
    panels = canvas.add_panels(len(games), columns=columns, ticks=6 if columns == 1 else 3)
    for game, panel in zip(games, panels, strict=True):
        panel.set_title(canvas.wrapped(game, width / columns - 0.1))
    canvas.label_axes(x_label, y_label)
    return canvas, dict(zip(games, panels, strict=True))


def _by_game_and_method(lines: dict[Result, Line]) -> dict[tuple[str, str], list[Line]]:
    groups = defaultdict(list)
    for run, line in lines.items():
        groups[run.game, run.method].append(line)
    return groups

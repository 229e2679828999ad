"""Figures with a panel for each game."""

import math

import numpy as np

from rl.report import captions
from rl.report.canvas import COLUMN, PAGE, Canvas, wrapped
from rl.report.curves import Line, sample_together
from rl.report.results import Result, Results

_POINTS = 100
_TIME_UNITS = {1: "seconds", 60: "minutes", 3600: "hours"}
_MOST_PANELS_ACROSS = 6
# Inches: at the left of a panel, and of the longest name of an Atari game.
_TICK_LABELS, _TITLE = 0.6, 1.05


def draw_training(results: Results, *, against_time: bool) -> Canvas:
    runs = [run for run in results.finished if len(run.training)]
    x_label, unit, column = "Agent steps", 1, 0
    if against_time:
        longest = max((run.training[-1, 1] for run in runs), default=0)
        unit = max((seconds for seconds in _TIME_UNITS if longest >= 3 * seconds), default=1)
        x_label, column = f"Wall time, {_TIME_UNITS[unit]}", 1
    sentences = []
    if any(len(run.training) > _POINTS for run in runs):
        sentences.append(f"A run's scores are averaged into at most {_POINTS} points.")
    if against_time and any(len(group) > 1 for group in _groups(results)):
        sentences.append("A line ends with its quickest run.")
    if silent := len(results.finished) - len(runs):
        sentences.append(f"Left out for want of a training score: {captions.counted('run', silent)}.")
    lines = {run: Line(run.training[:, column] / unit, run.training[:, 2]).averaged(_POINTS) for run in runs}
    return _draw(results, lines, (x_label, "Training score"), sentences, needs_all_runs=True)


def draw_evaluations(results: Results) -> Canvas:
    lines, sentences = {run: run.evaluations for run in results.finished}, captions.on_interpolation(_groups(results))
    return _draw(results, lines, ("Agent steps", "Evaluation score"), sentences, needs_all_runs=False)


def _draw(
    results: Results, lines: dict[Result, Line], axes: tuple[str, str], sentences: list[str], *, needs_all_runs: bool
) -> Canvas:
    """needs_all_runs: draw a line only where all of its runs have scores, if they have anywhere."""
    count, drawn = len(results.games), Results(list(lines), results.left_out, results.methods)
    width = COLUMN if count == 1 else PAGE
    columns = count if count <= 4 else min(math.ceil(math.sqrt(1.5 * count)), _MOST_PANELS_ACROSS)
    canvas = Canvas(results, width, math.ceil(count / columns) * (0.6 * width / columns + 0.1) + 0.1, *axes)
    panels = dict(zip(results.games, canvas.add_panels(count, columns=columns, ticks=max(3, 8 - columns)), strict=True))
    for runs in _groups(drawn):
        x, scores = sample_together([lines[run] for run in runs])
        has_all = np.isfinite(scores).all(axis=0)
        if needs_all_runs and has_all.any():
            x, scores, has_all = x[has_all], scores[:, has_all], has_all[has_all]
        values = np.array([summarise(scores, axis=0) for summarise in (np.nanmean, np.nanmin, np.nanmax)])
        canvas.draw_band(panels[runs[0].game], runs[0].method, x, values, has_all)
    for game, panel in panels.items():
        panel.set_title(wrapped(game, max(_TITLE, width / columns - _TICK_LABELS)))
        if not panel.lines:
            panel.text(0.5, 0.5, "no scores", ha="center", va="center", transform=panel.transAxes)
            panel.set(xticks=[], yticks=[])
    labels, caption = captions.labels_and_counts(drawn)
    if any(len(runs) > 1 for runs in _groups(drawn)):
        caption.append("Line: the mean over runs. Band: the lowest to the highest run.")
    if canvas.has_dotted_lines:
        caption.append(captions.DOTTED)
    return canvas.finish(labels, [*caption, *sentences])


def _groups(results: Results) -> list[list[Result]]:
    """Return the runs of each method on each game."""
    return [runs for games in results.by_method.values() for runs in games.values()]

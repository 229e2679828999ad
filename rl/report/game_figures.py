"""Figures with a panel for each game."""

import math
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from rl.report import captions
from rl.report.canvas import COLUMN, PAGE, Canvas
from rl.report.curves import Curve, Line
from rl.report.results import Result, Results

_POINTS = 100
_MOST_PANELS_ACROSS = 6
# Inches: at the left of a panel, and of the longest name of an Atari game.
_TICK_LABELS, _TITLE = 0.6, 1.05


def draw_training(results: Results, curves: list[Curve], axis: str) -> Canvas:
    """axis: "steps" or "seconds"."""
    lines = {curve.run: curve.training_against(axis) for curve in curves if len(curve.training)}
    x_label, unit = ("Agent steps", 1) if axis == "steps" else _time_axis(lines)
    sentences = []
    if any(len(line.x) > _POINTS for line in lines.values()):
        sentences.append(f"A run's scores are averaged into at most {_POINTS} points.")
    if axis == "seconds" and captions.has_seeds(results):
        sentences.append("A line ends with its quickest run.")
    if silent := len(curves) - len(lines):
        sentences.append(f"Left out for want of a training score: {captions.counted(silent, 'run')}.")
    averaged = {run: Line(line.x / unit, line.score).averaged(_POINTS) for run, line in lines.items()}
    return _draw(results, averaged, (x_label, "Training score"), sentences, only_of_all=True)


def draw_evaluations(results: Results, curves: list[Curve]) -> Canvas:
    lines = {curve.run: curve.evaluations for curve in curves}
    sentences = captions.on_interpolation(_by_game_and_method(lines).values())
    return _draw(results, lines, ("Agent steps", "Evaluation score"), sentences, only_of_all=False)


def _time_axis(lines: dict[Result, Line]) -> tuple[str, int]:
    """Return its label, and the seconds in its unit."""
    longest = max((line.x[-1] for line in lines.values()), default=0)
    for name, seconds in (("hours", 3600), ("minutes", 60)):
        if longest >= 3 * seconds:
            return f"Wall time, {name}", seconds
    return "Wall time, seconds", 1


def _draw(
    results: Results, lines: dict[Result, Line], axes: tuple[str, str], sentences: list[str], *, only_of_all: bool
) -> Canvas:
    """only_of_all: whether a line keeps to where all of its runs have scores, if they have anywhere."""
    canvas, panels = _lay_out(results)
    canvas.x_label, canvas.y_label = axes
    has_dots = False
    for (game, method), runs in _by_game_and_method(lines).items():
        x = np.unique(np.concatenate([run.x for run in runs]))
        scores = np.array([run.at(x) for run in runs])
        is_whole = np.isfinite(scores).all(axis=0)
        if only_of_all and is_whole.any():
            x, scores, is_whole = x[is_whole], scores[:, is_whole], is_whole[is_whole]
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
    labels, caption = captions.labels_and_counts(drawn)
    if captions.has_seeds(drawn):
        caption.append("Line: the mean over runs. Band: the lowest to the highest run.")
    if has_dots:
        caption.append(captions.DOTTED)
    canvas.finish(labels, [*caption, *sentences, *captions.on_all_runs(results)])
    return canvas


def _lay_out(results: Results) -> tuple[Canvas, dict[str, Axes]]:
    games = results.games
    width = COLUMN if len(games) == 1 else PAGE
    columns = len(games) if len(games) <= 4 else min(math.ceil(math.sqrt(1.5 * len(games))), _MOST_PANELS_ACROSS)
    height = math.ceil(len(games) / columns) * (0.6 * width / columns + 0.1) + 0.1
    canvas = Canvas(list(results.methods), width=width, height=height)
    panels = canvas.add_panels(len(games), columns=columns, ticks=max(3, 8 - columns))
    room = max(_TITLE, width / columns - _TICK_LABELS)
    for game, panel in zip(games, panels, strict=True):
        panel.set_title(canvas.wrapped(game, room))
    return canvas, dict(zip(games, panels, strict=True))


def _by_game_and_method(lines: dict[Result, Line]) -> dict[tuple[str, str], list[Line]]:
    groups = defaultdict(list)
    for run, line in lines.items():
        groups[run.game, run.method].append(line)
    return groups

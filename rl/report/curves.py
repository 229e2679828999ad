"""Learning curves, from the runs' TensorBoard events."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from rl.report.results import Results

AXES = {"steps": "agent steps", "seconds": "wall time, seconds"}
_POINTS = 100


def curve_rows(results: Results) -> list[dict[str, Any]]:
    """Return each logged mean of training scores. What a resumed run played twice counts once."""
    rows = []
    for result in results.finished:
        events = EventAccumulator(str(result.directory.path), size_guidance={"tensors": 0}).Reload()
        seconds, scores = (
            {event.step: event.tensor_proto.float_val[0] for event in events.Tensors(tag)}
            if tag in events.Tags()["tensors"]
            else {}
            for tag in ("time/seconds", "episode/return")
        )
        run = {"method": result.method, "game": result.game, "seed": result.seed}
        rows += [run | {"steps": step, "seconds": seconds[step], "score": score} for step, score in scores.items()]
    return rows


def draw(results: Results, rows: list[dict[str, Any]], axis: str, path: Path) -> None:
    """Draw a panel for each game, with each method's mean over seeds and their range."""
    games, methods = sorted({result.game for result in results.finished}), list(results.grouped())
    curves: dict[tuple[str, str], dict[int, list[tuple[float, float]]]] = {}
    for row in rows:
        curves.setdefault((row["game"], row["method"]), {}).setdefault(row["seed"], []).append(
            (row[axis], row["score"])
        )
    columns = math.ceil(math.sqrt(len(games)))
    lines = math.ceil(len(games) / columns)
    figure = Figure(figsize=(max(6, 3.6 * columns), 2.8 * lines + 1 + 0.25 * len(methods)), layout="constrained")
    panels = {game: figure.add_subplot(lines, columns, place, title=game) for place, game in enumerate(games, 1)}
    legend = {}
    for (game, method), seeds in curves.items():
        runs = [np.array(points).T for points in seeds.values()]
        # Only where every seed has a value.
        grid = np.linspace(max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs), _POINTS)
        values, colour = np.array([np.interp(grid, *run) for run in runs]), f"C{methods.index(method)}"
        (legend[method],) = panels[game].plot(grid, values.mean(axis=0), color=colour, marker=".", markevery=[-1])
        panels[game].fill_between(grid, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    for panel in panels.values():
        panel.set(xlabel=AXES[axis], ylabel="training score")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if legend:
        figure.legend(legend.values(), legend, loc="outside lower center", frameon=False)
    figure.savefig(path, dpi=100)

"""The figures of Agarwal et al. (2021), each drawn from the rows of its table."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from rl.report import captions
from rl.report.aggregates import MOST_STEPS, comparable_evaluations, steps_of_every_game
from rl.report.canvas import COLUMN, PAGE, Canvas, set_ticks
from rl.report.curves import Curve
from rl.report.results import Results
from rl.report.tables import Rows

_INTERVAL = "95% stratified bootstrap interval"
_TAU = "\N{GREEK SMALL LETTER TAU}"
_HEIGHT = 1.95
# Inches that the methods' names may take beside the intervals, in a column and on a page.
_NAMES = {COLUMN: 1.1, PAGE: 2.4}
# A few games score tens of times a human's. So a profile that reaches past the second is linear only up to the first.
_LINEAR_UP_TO, _FAR = 1, 4


def draw_intervals(results: Results, rows: Rows) -> Canvas:
    labels, counts = captions.labels_and_counts(results.comparable())
    statistics = list(dict.fromkeys(row["statistic"] for row in rows))
    ruler = Canvas([], width=COLUMN, height=1)
    width = COLUMN if max(map(ruler.inches, labels.values())) <= _NAMES[COLUMN] else PAGE
    columns = 2 if width == COLUMN else len(statistics)
    names = [ruler.wrapped(label, _NAMES[width]) for label in labels.values()]
    heights = np.array([0.06 + 0.11 * len(name.splitlines()) for name in names])
    places = dict(zip(labels, heights.cumsum() - heights / 2, strict=True))
    canvas = Canvas(list(results.methods), width=width, height=len(statistics) // columns * (heights.sum() + 0.42))
    panels = dict(zip(statistics, canvas.add_panels(len(statistics), columns=columns, ticks=3), strict=True))
    for row in rows:
        panel = panels[row["statistic"]]
        place = places[row["method"]]
        look = canvas.look(row["method"])
        if row["low"] is not None:
            panel.hlines(place, row["low"], row["high"], color=look["color"], alpha=0.45, linewidth=6)
        panel.plot(row["value"], place, **look, markersize=4)
    for index, (statistic, panel) in enumerate(panels.items()):
        panel.set(title=statistic[0].upper() + statistic[1:], ylim=(heights.sum(), 0), xmargin=0.12)
        panel.set_yticks(list(places.values()), names if index % columns == 0 else [""] * len(names))
        panel.tick_params(axis="y", length=0, labelsize="medium")
    sentences = [*counts, "Final evaluations.", *_meaning(rows, "Bar")]
    if gap := panels.get("optimality gap"):
        left, right = gap.get_xlim()
        gap.set_xlim(left=max(left, -0.1 * right))  # No gap is negative.
        sentences.append("The gap is the mean shortfall from a human's score, so lower is better.")
    canvas.x_label = _score(results)
    canvas.finish({}, [*sentences, *_limits(results)])
    return canvas


def draw_iqm(results: Results, curves: list[Curve], rows: Rows) -> Canvas:
    y_label = "IQM human-normalised score" if results.has_human_scores else "IQM score"
    canvas, panel = _one_panel(results, "Agent steps", y_label)
    evaluations = comparable_evaluations(results, curves)
    has_dots = False
    for method, (steps, runs, *values) in _columns(rows, "steps", "runs", "value", "low", "high").items():
        is_whole = runs == sum(map(len, evaluations[method]))
        canvas.draw_band(panel, method, steps, np.array(values), is_whole)
        has_dots |= not is_whole.all()
    panel.set_xlim(0, 1.04 * panel.dataLim.xmax)
    groups = [[line for lines in games for line in lines] for games in evaluations.values()]
    scored = [len(steps_of_every_game(games)) for games in evaluations.values()]
    evaluated = [len(np.unique(np.concatenate([line.x for line in lines]))) for lines in groups]
    sentences = ["Evaluations during training.", *_meaning(rows, "Band", f"{_INTERVAL} at each step")]
    if has_dots:
        sentences.append(captions.DOTTED)
    if scored != evaluated:
        sentences.append("Steps at which a game has no score are not drawn.")
    if max(scored) > MOST_STEPS:
        sentences.append(f"A line shows at most {MOST_STEPS} of the evaluated steps.")
    return _finish(canvas, results, [*sentences, *captions.on_interpolation(groups)])


def draw_profiles(results: Results, rows: Rows) -> Canvas:
    canvas, panel = _one_panel(results, f"{_score(results)} {_TAU}", f"Fraction of runs with score > {_TAU}")
    sentences = ["Final evaluations.", *_meaning(rows, "Band", f"{_INTERVAL} at each score")]
    shown = [row["threshold"] for row in rows]
    if results.has_human_scores or min(shown) == max(shown):
        shown += [0, 1]
    lowest, highest = min(shown), max(shown)
    if results.has_human_scores and max(-lowest, highest) > _FAR:
        panel.set_xscale("symlog", linthresh=_LINEAR_UP_TO, linscale=1.2)
        set_ticks(panel.xaxis, FixedLocator(_far_ticks(lowest, highest)))
        canvas.x_label += f" (logarithmic beyond \N{PLUS-MINUS SIGN}{_LINEAR_UP_TO})"
    scale = panel.xaxis.get_transform()
    start, end = scale.transform(np.array([lowest, highest]))
    places = np.linspace(start - 0.02 * (end - start), end + 0.02 * (end - start), 200)
    even = scale.inverted().transform(places)
    for method, (thresholds, *values) in _columns(rows, "threshold", "value", "low", "high").items():
        look = canvas.look(method)
        # All of a method's runs score more than what is left of them, and none more than what is right of them.
        x = np.concatenate([even[:1], thresholds, even[-1:]])
        share, low, high = (np.concatenate([[1], column, [0]]) for column in values)
        panel.fill_between(x, low, high, step="post", color=look["color"], alpha=canvas.band_opacity, linewidth=0)
        panel.step(x, share, where="post", **look | {"marker": None})
        marked = even[canvas.marked(method, places)[:-1]]
        heights = share[np.searchsorted(x, marked, "right") - 1]
        panel.plot(marked, heights, color=look["color"], marker=look["marker"], linestyle="none")
    panel.set(xlim=(even[0], even[-1]), ylim=(-0.02, 1.02), yticks=[0, 0.25, 0.5, 0.75, 1])
    return _finish(canvas, results, sentences)


def _far_ticks(lowest: float, highest: float) -> list[float]:
    """Return fewer, the more powers of ten the axis spans."""
    powers = sum(np.log10(max(1, reach)) for reach in (-lowest, highest))
    factors = (1, 2, 5) if powers <= 2 else (1,)
    far = [factor * 10.0**power for power in range(int(powers) + 1) for factor in factors]
    near = [0.0, 0.5, -0.5] if powers <= 4 else [0.0]
    return sorted([*near, *far, *(-tick for tick in far)])


def _score(results: Results) -> str:
    return "Human-normalised score" if results.has_human_scores else "Score"


def _one_panel(results: Results, x_label: str, y_label: str) -> tuple[Canvas, Axes]:
    canvas = Canvas(list(results.methods), width=COLUMN, height=_HEIGHT)
    canvas.x_label, canvas.y_label = x_label, y_label
    (panel,) = canvas.add_panels(1, columns=1, ticks=6)
    return canvas, panel


def _finish(canvas: Canvas, results: Results, sentences: list[str]) -> Canvas:
    labels, counts = captions.labels_and_counts(results.comparable())
    canvas.finish(labels, [*counts, *sentences, *_limits(results)])
    return canvas


def _limits(results: Results) -> list[str]:
    scale = "0 is random play, and 1 a human." if results.has_human_scores else f"Raw scores on {results.games[0]}."
    return [
        scale,
        *captions.on_aggregates(results),
        *captions.on_unrated_games(results),
        *captions.on_all_runs(results),
    ]


def _meaning(rows: Rows, shape: str, interval: str = _INTERVAL) -> list[str]:
    return [f"{shape}: {interval}."] if any(row["low"] is not None for row in rows) else []


def _columns(rows: Rows, *names: str) -> dict[str, np.ndarray]:
    """Return [names, rows] for each method, with NaN for None."""
    methods = defaultdict(list)
    for row in rows:
        methods[row["method"]].append([row[name] for name in names])
    return {method: np.array(values, float).T for method, values in methods.items()}

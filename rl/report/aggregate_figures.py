"""The figures of Agarwal et al. (2021), each drawn from the rows of its table."""

import numpy as np
from matplotlib.ticker import FixedLocator

from rl.report import captions
from rl.report.canvas import COLUMN, PAGE, Canvas, set_ticks, text_width, wrapped
from rl.report.results import Results
from rl.report.tables import MOST_STEPS, Row, steps_of_every_game

_INTERVAL = "95% stratified bootstrap interval"
_TAU = "\N{GREEK SMALL LETTER TAU}"
_HEIGHT = 1.95
# Inches that the methods' names may take beside the intervals, in a column and on a page.
_NAMES = {COLUMN: 1.1, PAGE: 2.4}
# A few games score tens of times a human's. So a profile that reaches past this is linear only up to 1.
_FAR = 4


def draw_intervals(results: Results, rows: list[Row]) -> Canvas:
    labels, _ = captions.labels_and_counts(results.comparable)
    statistics = list(dict.fromkeys(row["statistic"] for row in rows))
    width = COLUMN if max(map(text_width, labels.values())) <= _NAMES[COLUMN] else PAGE
    columns = 2 if width == COLUMN else len(statistics)
    names = [wrapped(label, _NAMES[width]) for label in labels.values()]
    heights = np.array([0.06 + 0.11 * len(name.splitlines()) for name in names])
    places = dict(zip(labels, heights.cumsum() - heights / 2, strict=True))
    canvas = Canvas(results, width, len(statistics) // columns * (heights.sum() + 0.42), _score_label(results))
    panels = dict(zip(statistics, canvas.add_panels(len(statistics), columns=columns, ticks=3), strict=True))
    for row in rows:
        panel, place, look = panels[row["statistic"]], places[row["method"]], canvas.look(row["method"])
        if row["low"] is not None:
            panel.hlines(place, row["low"], row["high"], color=look["color"], alpha=0.45, linewidth=6)
        panel.plot(row["value"], place, **look, markersize=4)
    for index, (statistic, panel) in enumerate(panels.items()):
        panel.set(title=statistic[0].upper() + statistic[1:], ylim=(heights.sum(), 0), xmargin=0.12)
        panel.set_yticks(list(places.values()), names)
        panel.tick_params(axis="y", length=0, labelsize="medium", labelleft=index % columns == 0)
    sentences = ["Final evaluations.", *_if_drawn(rows, f"Bar: {_INTERVAL}.")]
    if gap := panels.get("optimality gap"):
        left, right = gap.get_xlim()
        gap.set_xlim(left=max(left, -0.1 * right))  # No gap is negative.
        sentences.append("The gap is the mean shortfall from a human's score, so lower is better.")
    return _finish(canvas, results, sentences, has_legend=False)


def draw_iqm(results: Results, rows: list[Row]) -> Canvas:
    canvas = Canvas(results, COLUMN, _HEIGHT, "Agent steps", f"IQM {_score_label(results).lower()}")
    (panel,) = canvas.add_panels(1, columns=1, ticks=6)
    groups, scored, evaluated = [], [], []
    for method, games in results.comparable.by_method.items():
        runs = [run for runs in games.values() for run in runs]
        steps, counts, *values = _columns(rows, method, "steps", "runs", "value", "low", "high")
        canvas.draw_band(panel, method, steps, np.array(values), counts == len(runs))
        groups.append(runs)
        scored.append(len(steps_of_every_game(games)))
        evaluated.append(len({step for run in runs for step in run.evaluations.x}))
    sentences = ["Evaluations during training.", *_if_drawn(rows, f"Band: {_INTERVAL} at each step.")]
    if canvas.has_dotted_lines:
        sentences.append(captions.DOTTED)
    if scored != evaluated:
        sentences.append("Steps at which a game has no score are not drawn.")
    if max(scored) > MOST_STEPS:
        sentences.append(f"A line shows at most {MOST_STEPS} of the evaluated steps.")
    return _finish(canvas, results, [*sentences, *captions.on_interpolation(groups)])


def draw_profiles(results: Results, rows: list[Row]) -> Canvas:
    x_label = f"{_score_label(results)} {_TAU}"
    canvas = Canvas(results, COLUMN, _HEIGHT, x_label, f"Fraction of runs with score > {_TAU}")
    (panel,) = canvas.add_panels(1, columns=1, ticks=6)
    shown = [row["threshold"] for row in rows]
    if results.has_human_scores or min(shown) == max(shown):
        shown += [0, 1]
    lowest, highest = min(shown), max(shown)
    if results.has_human_scores and max(-lowest, highest) > _FAR:
        panel.set_xscale("symlog", linthresh=1, linscale=1.2)
        set_ticks(panel.xaxis, FixedLocator(_far_ticks(lowest, highest)))
        canvas.figure.supxlabel(f"{x_label} (logarithmic beyond \N{PLUS-MINUS SIGN}1)")
    scale = panel.xaxis.get_transform()
    start, end = scale.transform(np.array([lowest, highest]))
    places = np.linspace(start - 0.02 * (end - start), end + 0.02 * (end - start), 200)
    even = scale.inverted().transform(places)
    for method in results.comparable.by_method:
        look, (thresholds, *values) = canvas.look(method), _columns(rows, method, "threshold", "value", "low", "high")
        # A profile is 1 to the left of a method's scores, and 0 to their right.
        x = np.concatenate([even[:1], thresholds, even[-1:]])
        share, low, high = (np.concatenate([[1], column, [0]]) for column in values)
        panel.fill_between(x, low, high, step="post", color=look["color"], alpha=canvas.band_opacity, linewidth=0)
        panel.step(x, share, where="post", **look | {"marker": None})
        marked = even[canvas.marked(method, places)[:-1]]
        panel.plot(marked, share[np.searchsorted(x, marked, "right") - 1], look["marker"], color=look["color"])
    panel.set(xlim=(even[0], even[-1]), ylim=(-0.02, 1.02), yticks=[0, 0.25, 0.5, 0.75, 1])
    return _finish(canvas, results, ["Final evaluations.", *_if_drawn(rows, f"Band: {_INTERVAL} at each score.")])


def _far_ticks(lowest: float, highest: float) -> list[float]:
    """Return the ticks of a logarithmic axis: fewer, the more powers of ten it spans."""
    powers = sum(np.log10(max(1, reach)) for reach in (-lowest, highest))
    factors = (1, 2, 5) if powers <= 2 else (1,)
    far = [factor * 10.0**power for power in range(int(powers) + 1) for factor in factors]
    near = [0.0, 0.5, -0.5] if powers <= 4 else [0.0]
    return sorted([*near, *far, *(-tick for tick in far)])


def _score_label(results: Results) -> str:
    return "Human-normalised score" if results.has_human_scores else "Score"


def _finish(canvas: Canvas, results: Results, sentences: list[str], *, has_legend: bool = True) -> Canvas:
    """Add what every aggregate's caption says."""
    labels, counts = captions.labels_and_counts(results.comparable)
    scale = "0 is random play, and 1 a human." if results.has_human_scores else f"Raw scores on {results.games[0]}."
    sentences = [*counts, *sentences, scale, *captions.on_aggregates(results)]
    if unrated := len(results.games) - len(results.comparable.games):
        sentences.append(f"Left out for want of a human score: {captions.counted('game', unrated)}.")
    return canvas.finish(labels if has_legend else {}, sentences)


def _if_drawn(rows: list[Row], on_intervals: str) -> list[str]:
    return [on_intervals] if any(row["low"] is not None for row in rows) else []


def _columns(rows: list[Row], method: str, *names: str) -> np.ndarray:
    """Return [names, the method's rows], with NaN for None."""
    return np.array([[row[name] for row in rows if row["method"] == method] for name in names], float)

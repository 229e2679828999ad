"""What all figures share: their size in print, the look of each method, the legend and the caption."""

import math
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Locator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from rl.report.results import Results

# The widths in inches of a paper in two columns. Type has its true size at these.
COLUMN, PAGE = 3.25, 6.75
_TYPE_POINTS, _SMALL_POINTS = 7, 6
_MARGIN, _LABEL, _HANDLE = 0.05, 0.12, 0.45  # Inches: around texts, of an axis label, and of a legend's line.
_DPI = 200
# The palette of Okabe and Ito, without its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "os^Dv<>PX*", ("-", "--", "-.")
_MARKERS_ON_A_LINE = 4
# A canvas is made, drawn on and saved within `matplotlib.rc_context(STYLE)`.
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.hinting": "no_hinting",  # So that text is as wide in a PNG as it was measured.
    "pdf.fonttype": 42,  # TrueType. Many publishers refuse the default, Type 3.
    "pdf.use14corefonts": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": _TYPE_POINTS,
    "figure.labelsize": _TYPE_POINTS,
    "legend.fontsize": _TYPE_POINTS,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "axes.titlesize": _TYPE_POINTS,
    "axes.titlepad": 3,
    "axes.titley": 1,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.4,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "lines.markeredgewidth": 0,
}


class Canvas:
    """A grid of panels. The legend and the caption hang below the figure's edge, and files are extended to them."""

    def __init__(self, results: Results, width: float, height: float, x_label: str, y_label: str = "") -> None:
        """results: all of the report's, so that a method looks the same in every figure. height: of the panels."""
        self.figure = Figure(figsize=(width, height + _LABEL), dpi=_DPI)
        self.figure.supxlabel(x_label)
        self.figure.supylabel(y_label).set_in_layout(bool(y_label))
        self._results, self._methods = results, list(results.methods)
        self.band_opacity = 0.2 if len(self._methods) <= 4 else 0.1
        self.has_dotted_lines = False

    def add_panels(self, count: int, *, columns: int, ticks: int) -> list[Axes]:
        panels = [self.figure.add_subplot(math.ceil(count / columns), columns, 1 + place) for place in range(count)]
        for panel in panels:
            panel.tick_params(labelsize=_SMALL_POINTS, size=2, width=0.5, pad=2)
            for axis in (panel.xaxis, panel.yaxis):
                set_ticks(axis, MaxNLocator(ticks, steps=[1, 2, 5, 10], min_n_ticks=min(3, ticks - 1)))
        return panels

    def look(self, method: str) -> dict[str, Any]:
        """Return a method's line style. Colour alone never tells two methods apart."""
        index = self._methods.index(method)
        return {
            "color": _COLOURS[index % len(_COLOURS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
        }

    def marked(self, method: str, x: np.ndarray) -> np.ndarray:
        """Return the indices of a few evenly spread points and the last. They differ between methods."""
        offset = (self._methods.index(method) + 0.5) / len(self._methods)
        shares = (np.arange(_MARKERS_ON_A_LINE) + offset) / _MARKERS_ON_A_LINE
        return np.union1d(np.searchsorted(x, x[0] + shares * (x[-1] - x[0])), [len(x) - 1])

    def draw_band(self, panel: Axes, method: str, x: np.ndarray, values: np.ndarray, has_all: np.ndarray) -> None:
        """Draw [3, points] `values` as a line within a band. The line is dotted where it lacks some of its runs."""
        look, (line, low, high) = self.look(method), values
        if len(x) > 1:
            panel.fill_between(x, low, high, color=look["color"], alpha=self.band_opacity, linewidth=0)
        if not has_all.all():
            self.has_dotted_lines = True
            is_dotted = np.convolve(~has_all, [1, 1, 1])[1:-1] > 0  # With the neighbours, so that the parts meet.
            dotted: dict[str, Any] = look | {"linestyle": ":", "marker": None if has_all.any() else look["marker"]}
            panel.plot(x, np.where(is_dotted, line, np.nan), **dotted, markevery=self.marked(method, x))
        solid = np.flatnonzero(has_all)
        if len(solid) == 1:  # A band would have no width.
            panel.vlines(x[solid], low[solid], high[solid], color=look["color"], alpha=0.4, linewidth=2)
        if len(solid):
            panel.plot(x, np.where(has_all, line, np.nan), **look, markevery=solid[self.marked(method, x[solid])])
        panel.set_xlim(0, 1.04 * panel.dataLim.xmax)

    def finish(self, labels: dict[str, str], sentences: list[str]) -> "Canvas":
        """Lay out the panels, and add the legend and the caption. labels: by method."""
        figure, results = self.figure, self._results
        ConstrainedLayoutEngine(h_pad=0.03).execute(figure)  # A figure that kept it would be drawn twice for each file.
        for panel in figure.axes:
            _thin_ticks(panel)
        if len({(run.game, run.protocol) for run in results.finished}) > len(results.games):
            sentences = [*sentences, "The protocols of evaluation differ."]
        if results.left_out:
            sentences = [*sentences, "The report lists runs that were left out."]
        self.caption = " ".join(sentences)
        self._legend_bottom = _bottom_of(self._add_legend(labels)) if labels else 0
        width, height = figure.get_size_inches()
        text, top = wrapped(self.caption, width - 2 * _MARGIN, _SMALL_POINTS), self._legend_bottom - _MARGIN
        self._caption = figure.text(_MARGIN / width, top / height, text, size=_SMALL_POINTS, va="top")
        return self

    def save(self, path: Path) -> None:
        """A PDF has no caption, since a paper sets its own, and no date, so that the same runs give the same file."""
        is_pdf = path.suffix == ".pdf"
        self._caption.set_visible(not is_pdf)
        bottom = self._legend_bottom if is_pdf else _bottom_of(self._caption) - _MARGIN
        box = Bbox.from_extents(0, bottom, *self.figure.get_size_inches())
        self.figure.savefig(path, dpi=_DPI, bbox_inches=box, metadata={"CreationDate": None} if is_pdf else {})

    def _add_legend(self, labels: dict[str, str]) -> Artist:
        width = self.figure.get_figwidth()
        texts = [wrapped(label, width - _HANDLE) for label in labels.values()]
        most_columns = max(1, int(width / (_HANDLE + max(map(text_width, texts)))))
        columns = math.ceil(len(labels) / math.ceil(len(labels) / most_columns))
        handles = [Line2D([], [], **self.look(method)) for method in labels]
        return self.figure.legend(handles, texts, ncols=columns, loc="upper center", bbox_to_anchor=(0.5, 0))


def text_width(text: str, points: float = _TYPE_POINTS) -> float:
    """Return the inches of its longest line."""
    measure, font = text_to_path.get_text_width_height_descent, FontProperties(size=points)
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


def wrapped(text: str, inches: float, points: float = _TYPE_POINTS) -> str:
    """Break text into lines of at most that width. Matplotlib's own wrapping never breaks a long word."""
    letters = int(inches * 72 / points / 0.5)  # A letter is at least about half as wide as the type is high.
    while (width := text_width(lines := textwrap.fill(text, letters), points)) > inches and letters > 1:
        letters = max(1, min(letters - 1, int(letters * inches / width) + 1))
    return lines


def set_ticks(axis: Axis, locator: Locator) -> None:
    axis.set(major_locator=locator, minor_locator=NullLocator(), major_formatter=_tick_label)


def _tick_label(value: float, _position: float) -> str:
    unit, suffix = next(((unit, suffix) for unit, suffix in ((1e6, "M"), (1e3, "k")) if abs(value) >= unit), (1, ""))
    return f"{round(value / unit, 12) + 0:.9g}{suffix}".replace("-", "\N{MINUS SIGN}")


def _thin_ticks(panel: Axes) -> None:
    """Drop every other tick of the horizontal axis, for as long as their labels touch."""
    left, right = panel.get_xlim()
    labels = [label for label in panel.get_xticklabels() if left <= label.get_position()[0] <= right]
    while any(a.get_window_extent().x1 + _DPI * _MARGIN / 2 > b.get_window_extent().x0 for a, b in pairwise(labels)):
        labels = labels[::2]
    panel.set_xticks([label.get_position()[0] for label in labels])


def _bottom_of(artist: Artist) -> float:
    """Return the inches from the figure's lower edge, which are negative below it."""
    return artist.get_window_extent().y0 / _DPI

"""What all figures share: their size in print, the look of each method, the legend and the caption."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, Locator, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2DBase, Bbox, ScaledTranslation

# Inches of a paper in two columns. Type has its true size at these widths.
COLUMN, PAGE = 3.25, 6.75
TYPE_POINTS, SMALL_POINTS = 7, 6
_MARGIN, _LABEL = 0.05, 0.16  # Inches: around texts, and for the label of the vertical axis.
_DPI = 200
# The palette of Okabe and Ito, without its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "os^Dv<>PX*", ("-", "--", "-.")
_MARKERS_ON_A_LINE = 4
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.hinting": "no_hinting",  # So that text is as wide in a PDF as it was measured.
    "pdf.fonttype": 42,  # TrueType. Many publishers refuse the default, Type 3.
    "pdf.use14corefonts": False,
    "savefig.bbox": "standard",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": TYPE_POINTS,
    "axes.titlesize": TYPE_POINTS,
    "axes.titlepad": 3,
    "axes.titley": 1,
    "legend.fontsize": TYPE_POINTS,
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
    **{f"{axis}tick.labelsize": SMALL_POINTS for axis in "xy"},
    **{f"{axis}tick.major.{name}": size for axis in "xy" for name, size in (("size", 2), ("width", 0.5), ("pad", 2))},
}


def paper_style() -> AbstractContextManager[Any]:
    """A canvas is made, drawn on and saved within this."""
    return matplotlib.rc_context(_STYLE)


def set_ticks(axis: Axis, locator: Locator) -> None:
    axis.set_major_locator(locator)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_tick_label)


class Canvas:
    """Panels, with a legend and a caption below them that take the room that they need."""

    def __init__(self, methods: Sequence[str], *, width: float, height: float) -> None:
        """methods: all of the report's, so that each looks the same in every figure. height: of the panels."""
        self.figure = Figure(figsize=(width, height), dpi=_DPI)
        self.x_label = self.y_label = ""  # Once for all panels.
        self.caption = ""
        self._methods = list(methods)
        self._width, self._height = width, height
        # From the lower left corner, which moves when a PDF is cropped.
        corner = ScaledTranslation(0, 0, cast(Affine2DBase, self.figure.transFigure))
        self._in_inches = self.figure.dpi_scale_trans + corner
        self._renderer = FigureCanvasAgg(self.figure).get_renderer()

    def add_panels(self, count: int, *, columns: int, ticks: int) -> list[Axes]:
        grid = self.figure.add_gridspec(math.ceil(count / columns), columns)
        panels = [self.figure.add_subplot(grid[place]) for place in range(count)]
        for axis in (axis for panel in panels for axis in (panel.xaxis, panel.yaxis)):
            set_ticks(axis, MaxNLocator(ticks, steps=[1, 2, 5, 10], min_n_ticks=min(3, ticks - 1)))
        return panels

    def look(self, method: str) -> dict[str, Any]:
        """Colour alone never tells two methods apart."""
        index = self._methods.index(method)
        return {
            "color": _COLOURS[index % len(_COLOURS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
        }

    def draw_band(self, panel: Axes, method: str, x: np.ndarray, values: np.ndarray, is_whole: np.ndarray) -> None:
        """values: [3, points], a line and the bounds of its band. It is dotted where it is not of all runs."""
        look = self.look(method)
        line, low, high = values
        if len(x) > 1:
            panel.fill_between(x, low, high, color=look["color"], alpha=self.band_opacity, linewidth=0)
        if not is_whole.all():
            is_dotted = np.convolve(~is_whole, [1, 1, 1])[1:-1] > 0  # With the neighbours, so that the parts meet.
            dotted: dict[str, Any] = look | {"linestyle": ":", "marker": None if is_whole.any() else look["marker"]}
            panel.plot(x, np.where(is_dotted, line, np.nan), **dotted, markevery=self.marked(method, x))
        whole = np.flatnonzero(is_whole)
        if len(whole) == 1:  # A band would have no width.
            panel.vlines(x[whole], low[whole], high[whole], color=look["color"], alpha=0.4, linewidth=2)
        if len(whole):
            panel.plot(x, np.where(is_whole, line, np.nan), **look, markevery=whole[self.marked(method, x[whole])])

    @property
    def band_opacity(self) -> float:
        return 0.2 if len(self._methods) <= 4 else 0.1

    def marked(self, method: str, x: np.ndarray) -> np.ndarray:
        """Return a few evenly spread points and the last. Each method gets others, so that markers do not pile up."""
        offset = (self._methods.index(method) + 0.5) / len(self._methods)
        shares = (np.arange(_MARKERS_ON_A_LINE) + offset) / _MARKERS_ON_A_LINE
        return np.union1d(np.searchsorted(x, x[0] + shares * (x[-1] - x[0])), [len(x) - 1])

    def inches(self, text: str, points: float = TYPE_POINTS) -> float:
        """Return the width of its longest line."""
        font = FontProperties(size=points)
        measure = self._renderer.get_text_width_height_descent
        return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / _DPI

    def wrapped(self, text: str, inches: float, points: float = TYPE_POINTS) -> str:
        letters = int(inches * 72 / points / 0.5)  # A letter is at least about half as wide as the type is high.
        while (width := self.inches(lines := textwrap.fill(text, letters), points)) > inches and letters > 1:
            letters = max(1, min(letters - 1, int(letters * inches / width) + 1))
        return lines

    def finish(self, labels: Mapping[str, str], sentences: Sequence[str]) -> None:
        """Add the legend and the caption, and lay it all out. labels: by method."""
        self.caption = " ".join(sentences)
        text = self.wrapped(self.caption, self._width - 2 * _MARGIN, SMALL_POINTS)
        self._caption = self._write(text, _MARGIN, _MARGIN, size=SMALL_POINTS, va="bottom")
        below = self._height_of(self._caption) + 2 * _MARGIN
        self._caption_top = below - _MARGIN
        if labels:
            below += self._height_of(self._add_legend(labels, bottom=below)) + _MARGIN
        below += self._height_of(self._write(self.x_label, self._width / 2, below, va="bottom", ha="center"))
        self._write(self.y_label, _MARGIN, below + self._height / 2, va="center", rotation=90)
        self.figure.set_size_inches(self._width, self._height + below)
        left = _LABEL / self._width if self.y_label else 0
        bottom = below / (self._height + below)
        # Laid out once, here. A figure that kept the engine would be drawn twice for each file.
        engine = ConstrainedLayoutEngine(rect=(left, bottom, 1 - left, 1 - bottom), h_pad=0.03, w_pad=0.04)
        engine.execute(self.figure)
        for panel in self.figure.axes:
            self._thin_ticks(panel)

    def save_png(self, path: Path) -> None:
        self.figure.savefig(path, dpi=_DPI)

    def save_pdf(self, path: Path) -> None:
        """Without the caption, since a paper sets its own, and without a date, so the same runs give the same file."""
        box = Bbox.from_extents(0, self._caption_top, *self.figure.get_size_inches())
        self._caption.set_visible(False)
        self.figure.savefig(path, bbox_inches=box, metadata={"CreationDate": None})
        self._caption.set_visible(True)

    def _thin_ticks(self, panel: Axes) -> None:
        """Keep every other tick of the horizontal axis, for as long as their labels would touch."""
        left, right = panel.get_xlim()
        ticks = np.array([tick for tick in panel.xaxis.get_majorticklocs() if left <= tick <= right])
        while len(ticks) > 1:
            places = panel.get_xaxis_transform().transform([(tick, 0) for tick in ticks])[:, 0] / _DPI
            widths = np.array([self.inches(_tick_label(tick, 0), SMALL_POINTS) for tick in ticks])
            if (np.diff(places) > (widths[:-1] + widths[1:]) / 2 + _MARGIN / 2).all():
                return
            ticks = ticks[::2]
            set_ticks(panel.xaxis, FixedLocator(ticks.tolist()))

    def _height_of(self, artist: Artist) -> float:
        return artist.get_window_extent(self._renderer).height / _DPI

    def _write(self, text: str, x: float, y: float, **style: Any) -> Artist:
        """x, y: inches from the lower left corner."""
        return self.figure.text(x, y, text, transform=self._in_inches, **style)

    def _add_legend(self, labels: Mapping[str, str], *, bottom: float) -> Artist:
        handle = 0.45  # With the gaps beside it.
        texts = [self.wrapped(label, self._width - handle) for label in labels.values()]
        most_columns = max(1, int(self._width / (handle + max(map(self.inches, texts)))))
        legend = self.figure.legend(
            [Line2D([], [], **self.look(method)) for method in labels],
            ["method"] * len(labels),
            loc="lower center",
            bbox_to_anchor=(self._width / 2, bottom),
            bbox_transform=self._in_inches,
            ncols=math.ceil(len(labels) / math.ceil(len(labels) / most_columns)),
            frameon=False,
            borderaxespad=0,
            borderpad=0.2,
            columnspacing=1.2,
            handlelength=2.4,
            handletextpad=0.5,
            labelspacing=0.3,
        )
        # Set afterwards, since Matplotlib hides a label that begins with an underscore.
        for drawn, text in zip(legend.get_texts(), texts, strict=True):
            drawn.set_text(text)
        return legend


def _tick_label(value: float, _position: float) -> str:
    unit, suffix = next(((unit, suffix) for unit, suffix in ((1e6, "M"), (1e3, "k")) if abs(value) >= unit), (1, ""))
    return f"{round(value / unit, 12) + 0:.9g}{suffix}".replace("-", "\N{MINUS SIGN}")

"""Write a report's directory."""

import csv
import logging
from collections.abc import Iterator
from pathlib import Path

from rl.errors import UserError
from rl.loggers.csv import in_csv
from rl.report import aggregate_figures, aggregates, curves, game_figures, tables
from rl.report.canvas import Canvas, paper_style
from rl.report.results import Results
from rl.report.text import in_markdown

# By the name of the file.
_TITLES = {
    "intervals": "Aggregates with their intervals",
    "profiles": "Performance profiles",
    "iqm_steps": "The IQM against agent steps",
    "evaluations": "Evaluation scores against agent steps",
    "curves_steps": "Training scores against agent steps",
    "curves_seconds": "Training scores against wall time",
}
_SHEETS = ("runs", "games", "evaluations", "aggregates", "profiles", "iqm_steps", "curves")
_FIGURES = [f"{name}{suffix}" for name in _TITLES for suffix in (".png", ".pdf")]
_OPENING = "# Results\n\nFinal evaluations. "  # Of every release's report.md.

_log = logging.getLogger(__name__)


def require_room(out: Path) -> None:
    """A report may replace an earlier report, and nothing else."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a directory with --out.")
    page = out / "report.md"
    if page.is_file() and _OPENING in page.read_text("utf-8", "replace"):
        return
    names = [page.name, *(f"{name}.csv" for name in _SHEETS), *_FIGURES]
    if taken := [name for name in names if (out / name).exists()]:
        raise UserError(
            f"{out} holds no earlier report, and this one would take the names of {', '.join(taken)}. "
            "Move those away, or name another directory with --out."
        )


def write_report(results: Results, out: Path, *, pdf: bool) -> str:
    """Return the tables of report.md, and what it says of the figures that could not be drawn."""
    logged = curves.read_curves(results)
    sheets = {
        "runs": tables.run_rows(results),
        "games": tables.game_rows(results),
        "evaluations": tables.evaluation_rows(logged),
        "aggregates": aggregates.aggregate_rows(results),
        "profiles": aggregates.profile_rows(results),
        "iqm_steps": aggregates.iqm_rows(results, logged),
    }
    text = tables.markdown(results, sheets["games"], sheets["aggregates"]) + tables.markdown_on_curves(logged)
    out.mkdir(parents=True, exist_ok=True)
    # Written first, so that a report that was interrupted is known as one.
    (out / "report.md").write_text(text, "utf-8")
    curves.write_csv(logged, out / "curves.csv")
    for name, rows in sheets.items():
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0].keys(), *(map(in_csv, row.values()) for row in rows)] if rows else [])

    pictures = ""
    written = set()
    with paper_style():
        for name, figure in _figures(results, logged, sheets):
            if isinstance(figure, str):
                text += f"\nThere is no {name}.png: {figure}.\n"
                continue
            figure.save_png(out / f"{name}.png")
            written.add(f"{name}.png")
            if pdf:
                figure.save_pdf(out / f"{name}.pdf")
                written.add(f"{name}.pdf")
            pictures += f"\n### {_TITLES[name]}\n\n![{_TITLES[name]}]({name}.png)\n\n{in_markdown(figure.caption)}\n"
    (out / "report.md").write_text(f"{text}\n## Figures\n{pictures}", "utf-8")
    if stale := [name for name in _FIGURES if name not in written and (out / name).exists()]:
        _log.warning("These in %s are left from an earlier report, and may be out of date: %s", out, ", ".join(stale))
    return text


def _figures(
    results: Results, logged: list[curves.Curve], sheets: dict[str, tables.Rows]
) -> Iterator[tuple[str, Canvas | str]]:
    """Yield each figure, or why there is none."""
    if not sheets["aggregates"]:
        for name in ("intervals", "profiles", "iqm_steps"):
            yield name, "these envs have no human scores, and so no common scale. A report of one env has it"
    else:
        yield "intervals", aggregate_figures.draw_intervals(results, sheets["aggregates"])
        yield "profiles", aggregate_figures.draw_profiles(results, sheets["profiles"])
        if len(sheets["iqm_steps"]) > len(results.comparable().methods):
            yield "iqm_steps", aggregate_figures.draw_iqm(results, logged, sheets["iqm_steps"])
        else:
            yield "iqm_steps", "it takes two steps at which every game was evaluated (see eval.every_steps)"
    if any(len(curve.evaluations.x) > 1 for curve in logged):
        yield "evaluations", game_figures.draw_evaluations(results, logged)
    else:
        yield "evaluations", "the runs were evaluated only at their end (see eval.every_steps)"
    for axis in ("steps", "seconds"):
        yield f"curves_{axis}", game_figures.draw_training(results, logged, axis)

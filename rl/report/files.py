"""Write a report's directory."""

import csv
import logging
from collections.abc import Iterator
from pathlib import Path

from rl.report import aggregate_figures, aggregates, curves, game_figures, tables
from rl.report.canvas import Canvas, paper_style
from rl.report.results import Results
from rl.report.text import in_csv, in_markdown

# By the name of the file.
_TITLES = {
    "intervals": "Aggregates with their intervals",
    "profiles": "Performance profiles",
    "iqm_steps": "The IQM against agent steps",
    "evaluations": "Evaluation scores against agent steps",
    "curves_steps": "Training scores against agent steps",
    "curves_seconds": "Training scores against wall time",
}

_log = logging.getLogger(__name__)


def write_report(results: Results, out: Path, *, pdf: bool) -> str:
    """Return the tables of report.md, and what it says of the figures that could not be drawn."""
    out.mkdir(parents=True, exist_ok=True)
    logged = curves.read_curves(results)
    curves.write_csv(logged, out / "curves.csv")
    sheets = {
        "runs": tables.run_rows(results),
        "games": tables.game_rows(results),
        "evaluations": tables.evaluation_rows(logged),
        "aggregates": aggregates.aggregate_rows(results),
        "profiles": aggregates.profile_rows(results),
        "iqm_steps": aggregates.iqm_rows(results, logged),
    }
    for name, rows in sheets.items():
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0].keys(), *(map(in_csv, row.values()) for row in rows)] if rows else [])

    text, pictures, written = tables.markdown(results, sheets["games"], sheets["aggregates"]), "", set()
    text += tables.markdown_on_curves(logged)
    with paper_style():
        for name, figure in _figures(results, logged, sheets):
            if isinstance(figure, str):
                text += f"\nThere is no {name}.png: {figure}.\n"
                continue
            for suffix in (".png", ".pdf") if pdf else (".png",):
                figure.save(out / f"{name}{suffix}")
                written.add(out / f"{name}{suffix}")
            pictures += f"\n### {_TITLES[name]}\n\n![{in_markdown(figure.caption)}]({name}.png)\n"
    (out / "report.md").write_text(f"{text}\n## Figures\n{pictures}", "utf-8")
    figures = {out / f"{name}{suffix}" for name in _TITLES for suffix in (".png", ".pdf")}
    if stale := sorted(path.name for path in figures - written if path.exists()):
        _log.warning("These in %s are left from an earlier report, and may be out of date: %s", out, ", ".join(stale))
    return text


def _figures(
    results: Results, logged: list[curves.Curve], sheets: dict[str, tables.Rows]
) -> Iterator[tuple[str, Canvas | str]]:
    """Yield each figure, or why there is none."""
    if not sheets["aggregates"]:
        yield from ((name, "no game has a human score") for name in ("intervals", "profiles", "iqm_steps"))
    else:
        yield "intervals", aggregate_figures.draw_intervals(results, sheets["aggregates"])
        yield "profiles", aggregate_figures.draw_profiles(results, sheets["profiles"])
        if len({row["steps"] for row in sheets["iqm_steps"]}) > 1:
            yield "iqm_steps", aggregate_figures.draw_iqm(results, logged, sheets["iqm_steps"])
        else:
            yield "iqm_steps", "it takes two steps at which every game was evaluated (see eval.every_steps)"
    if len({row["steps"] for row in sheets["evaluations"]}) > 1:
        yield "evaluations", game_figures.draw_evaluations(results, logged)
    else:
        yield "evaluations", "the runs were evaluated only at their end (see eval.every_steps)"
    for axis in game_figures.AXES:
        yield f"curves_{axis}", game_figures.draw_training(results, logged, axis)

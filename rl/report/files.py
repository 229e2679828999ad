"""Writes a report's directory."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import matplotlib

from rl.errors import UserError
from rl.files import put_aside
from rl.loggers.csv import in_csv
from rl.report import aggregate_figures, game_figures, markdown, tables
from rl.report.canvas import STYLE, Canvas
from rl.report.results import Results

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


def require_room(out: Path) -> None:
    """Refuse a directory in which a report would replace anything but an earlier report."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a directory with --out.")
    page = out / "report.md"
    if page.is_file() and markdown.OPENING in page.read_text("utf-8", "replace"):
        return
    names = [page.name, *(f"{name}.csv" for name in _SHEETS), *_FIGURES]
    if taken := [name for name in names if (out / name).exists()]:
        raise UserError(
            f"{out} holds no earlier report, and this one would take the names of {', '.join(taken)}. "
            "Move those away, or name another directory with --out."
        )


def write_report(results: Results, out: Path, *, pdf: bool) -> str:
    """Return the tables of report.md, and what it says of the figures that could not be drawn."""
    sheets = {
        "games": list(tables.game_rows(results)),
        "aggregates": list(tables.aggregate_rows(results)),
        "profiles": list(tables.profile_rows(results)),
        "iqm_steps": list(tables.iqm_rows(results)),
    }
    text, images = markdown.page(results, sheets["games"], sheets["aggregates"]), ""
    out.mkdir(parents=True, exist_ok=True)
    # Written first, so that a report that was interrupted is known as one.
    (out / "report.md").write_text(text, "utf-8")
    of_each_run = {"runs": tables.run_rows, "evaluations": tables.evaluation_rows, "curves": tables.curve_rows}
    for name in _SHEETS:
        _write_csv(out / f"{name}.csv", sheets[name] if name in sheets else of_each_run[name](results))
    with matplotlib.rc_context(STYLE):
        for name, figure in _figures(results, sheets):
            if isinstance(figure, str):
                text += f"\nThere is no {name}.png: {figure}.\n"
                for stale in filter(Path.exists, (out / f"{name}.png", out / f"{name}.pdf")):
                    text += f"An earlier report's is now {put_aside(stale).name}.\n"
                continue
            figure.save(out / f"{name}.png")
            if pdf or (out / f"{name}.pdf").exists():
                figure.save(out / f"{name}.pdf")
            images += f"\n### {_TITLES[name]}\n\n![{_TITLES[name]}]({name}.png)\n\n{markdown.escape(figure.caption)}\n"
    (out / "report.md").write_text(f"{text}\n## Figures\n{images}", "utf-8")
    return text


def _write_csv(path: Path, rows: Iterable[tables.Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for number, row in enumerate(rows):
            if number == 0:
                writer.writerow(row)
            writer.writerow(map(in_csv, row.values()))


def _figures(results: Results, sheets: dict[str, list[tables.Row]]) -> Iterator[tuple[str, Canvas | str]]:
    """Yield each figure, or the reason why there is none."""
    if not sheets["aggregates"]:
        for name in ("intervals", "profiles", "iqm_steps"):
            yield name, "these envs have no human scores, and so no common scale. A report of one env has it"
    else:
        yield "intervals", aggregate_figures.draw_intervals(results, sheets["aggregates"])
        yield "profiles", aggregate_figures.draw_profiles(results, sheets["profiles"])
        if len(sheets["iqm_steps"]) > len(results.comparable.by_method):
            yield "iqm_steps", aggregate_figures.draw_iqm(results, sheets["iqm_steps"])
        else:
            yield "iqm_steps", "it takes two steps at which every game was evaluated (see eval.every_steps)"
    if any(len(run.evaluations.x) > 1 for run in results.finished):
        yield "evaluations", game_figures.draw_evaluations(results)
    else:
        yield "evaluations", "the runs were evaluated only at their end (see eval.every_steps)"
    yield "curves_steps", game_figures.draw_training(results, against_time=False)
    yield "curves_seconds", game_figures.draw_training(results, against_time=True)

"""`resident-report`."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

from rl.report import curves, tables
from rl.report.results import read_results
from rl.report.text import in_csv
from rl.runs.sweep_dir import SweepDir


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("resident-report", description="Write the tables and learning curves of a sweep.")
    parser.add_argument("sweep_dir", type=Path, help="the directory of a sweep, or any that holds run directories")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write; by default SWEEP_DIR/report")
    options = parser.parse_args(arguments)
    sweep = SweepDir(options.sweep_dir)
    results, out = read_results(sweep), options.out or sweep.path / "report"
    games, aggregates, points = tables.game_rows(results), tables.aggregate_rows(results), curves.read_curves(results)

    out.mkdir(parents=True, exist_ok=True)
    for name, rows in {"runs": tables.run_rows(results), "games": games, "aggregates": aggregates}.items():
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0].keys(), *(map(in_csv, row.values()) for row in rows)] if rows else [])
    curves.write_csv(points, out / "curves.csv")
    text, pictures = tables.markdown(results, games, aggregates), ""
    for axis, label in curves.AXES.items():
        curves.draw(results, points, axis, out / f"curves_{axis}.png")
        pictures += f"\n![Training scores against {label}](curves_{axis}.png)\n"
    (out / "report.md").write_text(f"{text}\n## Curves\n\nThe mean and the range over seeds.\n{pictures}", "utf-8")
    print(f"{text}\nWrote report.md, CSV tables and PNG curves to {out}")

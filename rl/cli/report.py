"""`resident-report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rl.errors import UserError
from rl.report.files import require_room, write_report
from rl.report.methods import Naming
from rl.report.results import read_results


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("resident-report", description="Write the tables and figures of finished runs.")
    parser.add_argument("directories", nargs="+", metavar="DIR", help="a sweep, a run, or a directory that holds runs")
    parser.add_argument("--out", type=Path, metavar="OUT", help="where to write; with one DIR, by default DIR/report")
    parser.add_argument("--pdf", action="store_true", help="write each figure as a PDF too")
    parser.add_argument(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "WHICH"),
        help="what to call some runs; WHICH is a DIR, a method as the report names it, or settings such as "
        "'dqn agent.n_step=3'. Repeat it in the order of the legend",
    )
    parser.add_argument("--same-code", action="store_true", help="average runs whose source files differ harmlessly")
    options = parser.parse_intermixed_args(arguments)
    paths = [Path(directory).expanduser() for directory in options.directories]
    if len(paths) > 1 and not options.out:
        raise UserError("A report of several directories belongs in none of them. Say where to write with --out.")
    out = (options.out or paths[0] / "report").expanduser()
    require_room(out)
    results = read_results(paths, [Naming(*pair) for pair in options.name], same_code=options.same_code)
    text = write_report(results, out, pdf=options.pdf)
    print(f"{text}\nWrote report.md, CSV tables and {'PNG and PDF' if options.pdf else 'PNG'} figures to {out}")

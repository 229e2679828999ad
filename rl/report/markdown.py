"""The tables of `report.md`."""

import html
import re
from collections.abc import Iterable, Sequence

import numpy as np

from rl.maths.digits import format_score
from rl.report.captions import on_aggregates
from rl.report.results import Results
from rl.report.tables import Row

OPENING = "# Results\n\nFinal evaluations. "  # Every release's report begins so.
# An underscore within a word is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)")


def escape(text: object) -> str:
    """Make a user's text show as it is."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", " ".join(str(text).splitlines())), quote=False)


def page(results: Results, games: list[Row], aggregates: list[Row]) -> str:
    blocks = [OPENING + _protocols(results)]
    if results.left_out:
        reasons = (f"- {escape(name)}: {escape(reason)}" for name, reason in results.left_out.items())
        blocks += ["**Left out:**", "\n".join(reasons)]
    if any(name != settings for name, settings in results.methods.items()):
        blocks += ["## Methods", _table(("Method", "Agent, and the settings that differ"), results.methods.items())]
    if aggregates:
        title = "Human-normalised score" if results.has_human_scores else f"Score on {escape(*results.games)}"
        header = ("Method", "Statistic", "Games", "Runs", "Value", "95% stratified bootstrap interval")
        blocks += [f"## {title}", _table(header, map(_aggregate_cells, aggregates)), " ".join(on_aggregates(results))]
    if unrated := sorted(set(results.games) - set(results.comparable.games)):
        blocks.append(f"With no reference scores, and so in no aggregate: {escape(', '.join(unrated))}.")
    header = ("Game", "Method", "Seeds", "Mean score", "Deviation over seeds", "Human-normalised")
    blocks += ["## Games", _table(header, map(_game_cells, sorted(games, key=lambda row: row["game"])))]
    if untrained := [run.name + run.tag_suffix for run in results.finished if not len(run.training)]:
        blocks.append(f"With no training score: {escape(', '.join(untrained))}.")
    if cut_short := dict.fromkeys(run.name for run in results.finished if run.is_cut_short):
        blocks.append(f"With logs that were cut short: {escape(', '.join(cut_short))}.")
    evaluated_once = [run.name + run.tag_suffix for run in results.finished if len(run.evaluations.x) == 1]
    if 0 < len(evaluated_once) < len(results.finished):
        blocks.append(f"With no evaluation before the final one: {escape(', '.join(evaluated_once))}.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _protocols(results: Results) -> str:
    protocols = list(dict.fromkeys(run.protocol for run in results.finished))
    if len(protocols) == 1:
        return f"Protocol: {escape(*protocols)}."
    pairs = sorted({(protocols.index(run.protocol), run.method) for run in results.finished})
    table = _table(("Method", "Protocol"), ((method, protocols[index]) for index, method in pairs))
    return f"**Their protocols differ**, and scores compare only within one.\n\n{table}"


def _aggregate_cells(row: Row) -> Sequence[object]:
    numbers = [row[name] for name in ("value", "low", "high") if row[name] is not None]
    if row["scale"] == "raw":
        value, *bounds = (format_score(number, beside=np.ptp(numbers), grouped=True) for number in numbers)
    else:
        value, *bounds = (f"{number:.1%}" for number in numbers)
    return row["method"], row["statistic"], row["games"], row["runs"], value, " to ".join(bounds) or "needs 2 seeds"


def _game_cells(row: Row) -> Sequence[object]:
    deviation, share = row["deviation"], row["human_normalized"]
    mean = format_score(row["mean"], beside=deviation, grouped=True)
    spread = "" if deviation is None else format_score(deviation, beside=deviation, grouped=True)
    return row["game"], row["method"], row["seeds"], mean, spread, "" if share is None else f"{share:.1%}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *others = (f"| {' | '.join(map(escape, cells))} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])

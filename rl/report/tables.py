"""The report's tables, as rows and as Markdown."""

from collections import defaultdict
from typing import Any

import numpy as np

from rl.maths.digits import format_score
from rl.report.captions import on_aggregates
from rl.report.curves import Curve
from rl.report.results import Results
from rl.report.scores import human_normalized
from rl.report.text import in_markdown

Rows = list[dict[str, Any]]


def run_rows(results: Results) -> Rows:
    return [
        {
            **{name: getattr(result, name) for name in ("method", "game", "seed", "steps", "score")},
            "human_normalized": human_normalized(result.game, result.score),
            "run": result.name,
            **{name: getattr(result, name) for name in ("success_rate", "truncated", "protocol")},
        }
        for result in results.finished
    ]


def game_rows(results: Results) -> Rows:
    rows = []
    for method, games in results.grouped().items():
        for game, runs in games.items():
            scores = np.array([run.score for run in runs])
            mean, deviation = float(scores.mean()), float(scores.std(ddof=1)) if len(runs) > 1 else None
            row = {"method": method, "game": game, "seeds": len(runs), "mean": mean, "deviation": deviation}
            rows.append(row | {"human_normalized": human_normalized(game, mean)})
    return rows


def evaluation_rows(curves: list[Curve]) -> Rows:
    return [
        {"method": run.method, "game": run.game, "seed": run.seed, "steps": int(step), "score": score}
        | {"human_normalized": human_normalized(run.game, score)}
        for run, _, line in curves
        for step, score in zip(line.x.tolist(), line.score.tolist(), strict=True)
    ]


def markdown(results: Results, games: Rows, aggregates: Rows) -> str:
    lines = ["# Results", "", *_protocol_lines(results), ""]
    if results.left_out:
        reasons = (f"- {in_markdown(name)}: {in_markdown(reason)}" for name, reason in results.left_out.items())
        lines += ["**Left out:**", "", *reasons, ""]
    if any(name != settings for name, settings in results.methods.items()):
        rows = (_line(name, settings) for name, settings in results.methods.items())
        lines += ["## Methods", "", "| Method | Agent, and the settings that differ |", "|---|---|", *rows, ""]
    if aggregates:
        lines += _aggregate_lines(results, aggregates)
    if unrated := sorted(set(results.games) - set(results.comparable().games)):
        lines += [f"With no reference scores, and so in no aggregate: {in_markdown(', '.join(unrated))}.", ""]
    lines += ["## Games", "", "| Game | Method | Seeds | Mean score | Deviation over seeds | Human-normalised |"]
    lines.append("|---" * 6 + "|")
    for row in sorted(games, key=lambda row: row["game"]):
        deviation, share = row["deviation"], row["human_normalized"]
        mean = format_score(row["mean"], beside=deviation, grouped=True)
        spread = "" if deviation is None else format_score(deviation, beside=deviation, grouped=True)
        lines.append(
            _line(row["game"], row["method"], row["seeds"], mean, spread, "" if share is None else f"{share:.1%}")
        )
    return "\n".join(lines) + "\n"


def markdown_on_curves(curves: list[Curve]) -> str:
    """List the runs that lack a curve. That of evaluations is missed only if other runs have one."""
    lacking = {"training score": [curve.run for curve in curves if not len(curve.training)]}
    if any(len(curve.evaluations.x) > 1 for curve in curves):
        lacking["evaluation before the final one"] = [curve.run for curve in curves if len(curve.evaluations.x) == 1]
    return "".join(
        f"\nWith no {what}: {in_markdown(', '.join(run.name + run.tag_suffix for run in runs))}.\n"
        for what, runs in lacking.items()
        if runs
    )


def _aggregate_lines(results: Results, aggregates: Rows) -> list[str]:
    title = "Human-normalised score" if results.has_human_scores else f"Score on {in_markdown(*results.games)}"
    header = "| Method | Statistic | Games | Runs | Value | 95% stratified bootstrap interval |"
    lines = [f"## {title}", "", header, "|---" * 6 + "|"]
    for row in aggregates:
        numbers = [row[name] for name in ("value", "low", "high") if row[name] is not None]
        if results.has_human_scores:
            value, *bounds = (f"{number:.1%}" for number in numbers)
        else:
            value, *bounds = (format_score(number, beside=np.ptp(numbers), grouped=True) for number in numbers)
        interval = " to ".join(bounds) or "needs 2 seeds"
        lines.append(_line(row["method"], row["statistic"], row["games"], row["runs"], value, interval))
    if limits := on_aggregates(results):
        lines += ["", " ".join(limits)]
    return [*lines, ""]


def _protocol_lines(results: Results) -> list[str]:
    methods = defaultdict(set)
    for result in results.finished:
        methods[result.protocol].add(result.method)
    if len(methods) == 1:
        return [f"Final evaluations. Protocol: {in_markdown(*methods)}."]
    header = ["Final evaluations. **Their protocols differ**, and scores compare only within one.", ""]
    rows = (_line(method, protocol) for protocol in methods for method in sorted(methods[protocol]))
    return [*header, "| Method | Protocol |", "|---|---|", *rows]


def _line(*cells: object) -> str:
    return "| " + " | ".join(map(in_markdown, cells)) + " |"

"""The report's tables, as rows and as Markdown."""

from collections import defaultdict
from typing import Any

import numpy as np

from rl.maths.digits import format_score
from rl.report.results import Results
from rl.report.scores import RANDOM_AND_HUMAN, human_normalized
from rl.report.statistics import interquartile_mean, median, stratified_interval
from rl.report.text import in_markdown

Rows = list[dict[str, Any]]


def run_rows(results: Results) -> Rows:
    return [
        {
            **{name: getattr(result, name) for name in ("method", "game", "seed", "steps", "score")},
            "human_normalized": human_normalized(result.game, result.score),
            "run": result.directory.path.name,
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


def aggregate_rows(results: Results) -> Rows:
    """Aggregate over the games that have reference scores. With one seed of each, nothing can be resampled."""
    rows = []
    for method, games in results.grouped().items():
        scores = [
            np.array([human_normalized(game, run.score) for run in runs])
            for game, runs in games.items()
            if game in RANDOM_AND_HUMAN
        ]
        for name, statistic in (("median", median), ("IQM", interquartile_mean)) if scores else ():
            low, high = stratified_interval(statistic, scores) if max(map(len, scores)) > 1 else (None, None)
            row = {"method": method, "statistic": name, "games": len(scores), "runs": sum(map(len, scores))}
            rows.append(row | {"value": float(statistic(scores)), "low": low, "high": high})
    return rows


def markdown(results: Results, games: Rows, aggregates: Rows) -> str:
    lines = ["# Results", "", *_protocol_lines(results), ""]
    if results.left_out:
        reasons = (f"- {in_markdown(name)}: {in_markdown(reason)}" for name, reason in results.left_out.items())
        lines += ["**Left out:**", "", *reasons, ""]
    if aggregates:
        lines += ["## Human-normalised score", ""]
        lines += ["| Method | Statistic | Games | Runs | Value | 95% stratified bootstrap interval |", "|---" * 6 + "|"]
        for row in aggregates:
            interval = "needs 2 seeds" if row["low"] is None else f"{row['low']:.1%} to {row['high']:.1%}"
            lines.append(
                _line(row["method"], row["statistic"], row["games"], row["runs"], f"{row['value']:.1%}", interval)
            )
        lines.append("")
    if unrated := sorted({row["game"] for row in games if row["human_normalized"] is None}):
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

"""Sentences on the runs behind a table or a figure."""

import numpy as np

from rl.report.curves import sample_together
from rl.report.results import Result, Results

_FEW_SEEDS = 3
DOTTED = "Dotted: only some of the runs have scores there."


def counted(noun: str, *counts: int) -> str:
    """Return "1 run", "5 runs" or "3 to 5 runs"."""
    span = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    return f"1 {noun}" if span == "1" else f"{span} {noun}s"


def labels_and_counts(results: Results) -> tuple[dict[str, str], list[str]]:
    """Return each method's label, and a sentence with the number of runs. If that differs, the labels give it."""
    counts = {}
    for method, games in results.by_method.items():
        played = "1 game" if len(games) == 1 else f"each of {len(games)} games"
        counts[method] = f"{counted('run', *map(len, games.values()))} on {played}"
    if len(set(counts.values())) != 1:
        return {method: f"{method} ({count})" for method, count in counts.items()}, []
    (count,) = set(counts.values())
    return {method: method for method in counts}, [f"Each method: {count}." if len(counts) > 1 else f"{count}."]


def on_interpolation(groups: list[list[Result]]) -> list[str]:
    """groups: the runs whose evaluations are combined into one line."""
    for runs in groups:
        _, scores = sample_together([run.evaluations for run in runs])
        if np.isfinite(scores).sum() > sum(len(run.evaluations.x) for run in runs):
            return ["Where a run lacks an evaluation between two others, it is interpolated."]
    return []


def on_aggregates(results: Results) -> list[str]:
    """Return whatever limits the comparison of the methods' aggregates."""
    methods = results.comparable.by_method.values()
    seeds = [{len(runs) for runs in games.values()} for games in methods]
    has_few_seeds = any(min(counts) <= _FEW_SEEDS and max(counts) > 1 for counts in seeds)
    sentences = {
        "The methods did not play the same games.": len({tuple(games) for games in methods}) > 1,
        "Games with more runs weigh more, except in the median and the mean.": any(len(each) > 1 for each in seeds),
        "A method with one run of each game has no interval.": {1} in seeds,
        f"With {_FEW_SEEDS} runs of a game or fewer, intervals are too narrow.": has_few_seeds,
        "A run of several games counts as a run of each.": any(run.tag_suffix for run in results.comparable.finished),
    }
    return [sentence for sentence, holds in sentences.items() if holds]

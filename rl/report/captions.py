"""What a figure must say of the runs behind it."""

from collections.abc import Collection, Iterable

import numpy as np

from rl.report.curves import Line
from rl.report.results import Results

_FEW_SEEDS = 3
DOTTED = "Dotted: only some of the runs have scores there."


def counted(counts: int | Iterable[int], noun: str) -> str:
    """Return "1 run", "5 runs" or "3 to 5 runs"."""
    least, *others = [counts] if isinstance(counts, int) else sorted(set(counts))
    if others:
        return f"{least:,} to {others[-1]:,} {noun}s"
    return f"1 {noun}" if least == 1 else f"{least:,} {noun}s"


def labels_and_counts(results: Results) -> tuple[dict[str, str], list[str]]:
    """Return each method's label, and sentences. They give the number of runs, unless that differs: then labels do."""
    counts = {method: _runs_and_games(list(map(len, games.values()))) for method, games in results.grouped().items()}
    if len(set(counts.values())) != 1:
        return {method: f"{method} ({count})" for method, count in counts.items()}, []
    (count,) = set(counts.values())
    return {method: method for method in counts}, [f"Each method: {count}." if len(counts) > 1 else f"{count}."]


def has_seeds(results: Results) -> bool:
    return any(len(runs) > 1 for games in results.grouped().values() for runs in games.values())


def on_interpolation(groups: Iterable[Collection[Line]]) -> list[str]:
    """groups: the runs that are combined into one line."""
    for lines in groups:
        steps = np.unique(np.concatenate([line.x for line in lines]))
        if any(np.isfinite(line.at(steps)).sum() > len(line.x) for line in lines):
            return ["Where a run lacks an evaluation between two others, it is interpolated."]
    return []


def on_all_runs(results: Results) -> list[str]:
    sentences = []
    if len({(run.game, run.protocol) for run in results.finished}) > len(results.games):
        sentences.append("The protocols of evaluation differ.")
    if results.left_out:
        sentences.append("The report lists runs that were left out.")
    return sentences


def on_aggregates(results: Results) -> list[str]:
    """Return whatever limits the comparison of the methods' aggregates."""
    comparable = results.comparable()
    methods = comparable.grouped().values()
    seeds = [{len(runs) for runs in games.values()} for games in methods]
    has_few_seeds = any(min(counts) <= _FEW_SEEDS and max(counts) > 1 for counts in seeds)
    sentences = {
        "The methods did not play the same games.": len({tuple(games) for games in methods}) > 1,
        "Games with more runs weigh more, except in the median and the mean.": any(len(each) > 1 for each in seeds),
        "A method with one run of each game has no interval.": {1} in seeds,
        f"With {_FEW_SEEDS} runs of a game or fewer, intervals are too narrow.": has_few_seeds,
        "A run of several games counts as a run of each.": any(run.tag_suffix for run in comparable.finished),
    }
    return [sentence for sentence, holds in sentences.items() if holds]


def on_unrated_games(results: Results) -> list[str]:
    count = len(results.games) - len(results.comparable().games)
    return [f"Left out for want of a human score: {counted(count, 'game')}."] if count else []


def _runs_and_games(seeds: list[int]) -> str:
    games = "1 game" if len(seeds) == 1 else f"each of {len(seeds)} games"
    return f"{counted(seeds, 'run')} on {games}"

"""What a figure must say of the runs behind it."""

from collections.abc import Collection, Iterable

import numpy as np

from rl.report.curves import Line
from rl.report.results import Results


def counted(counts: int | Iterable[int], noun: str) -> str:
    """Return "1 run", "5 runs" or "3 to 5 runs"."""
    least, *others = [counts] if isinstance(counts, int) else sorted(set(counts))
    return f"{least:,} to {others[-1]:,} {noun}s" if others else f"{least:,} {noun}{'s' * (least != 1)}"


def labels_and_counts(results: Results) -> tuple[dict[str, str], list[str]]:
    """Return each method's label, and sentences. They give the number of runs, unless that differs: then labels do."""
    counts = {method: _runs_and_games(list(map(len, games.values()))) for method, games in results.grouped().items()}
    if len(set(counts.values())) == 1:
        return {method: method for method in counts}, [f"{'Each method: ' * (len(counts) > 1)}{counts.popitem()[1]}."]
    return {method: f"{method} ({count})" for method, count in counts.items()}, []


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
    if len({run.protocol for run in results.finished}) > 1:
        sentences.append("The protocols differ.")
    if results.left_out:
        sentences.append(f"Left out, as report.md lists: {counted(len(results.left_out), 'run folder')}.")
    return sentences


def on_aggregates(results: Results) -> list[str]:
    """Return whatever limits the comparison of the methods' aggregates."""
    rated = results.rated()
    methods = rated.grouped().values()
    seeds = [{len(runs) for runs in games.values()} for games in methods]
    games = {run.game for run in results.finished} - {run.game for run in rated.finished}
    unrated = {"game": len(games), "method": len(results.methods) - len(rated.methods)}
    lacking = [counted(count, noun) for noun, count in unrated.items() if count]
    sentences = {
        "The methods did not play the same games.": len({tuple(games) for games in methods}) > 1,
        "Games with more runs weigh more, except in the median and the mean.": any(len(each) > 1 for each in seeds),
        "With one run a game there is no interval.": {1} in seeds,
        "With so few runs, intervals are too narrow.": any(min(each) <= 3 and max(each) > 1 for each in seeds),
        "A run of several games counts as an independent run of each.": any(run.tag_suffix for run in rated.finished),
        f"Left out for want of a human score: {' and '.join(lacking)}.": bool(lacking),
    }
    return [sentence for sentence, holds in sentences.items() if holds]


def _runs_and_games(seeds: list[int]) -> str:
    games = "1 game" if len(seeds) == 1 else f"each of {len(seeds)} games"
    return f"{counted(seeds, 'run')} on {games}"

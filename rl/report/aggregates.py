"""Scores over all the games that share a scale, as rows of tables."""

from functools import partial
from typing import Any

import numpy as np

from rl.report.curves import Curve, Line
from rl.report.results import Results
from rl.report.scores import RANDOM_AND_HUMAN, human_normalized
from rl.report.statistics import interquartile_mean, mean, median, optimality_gap, profile, stratified_interval
from rl.report.tables import Rows

STATISTICS = {"median": median, "IQM": interquartile_mean, "mean": mean, "optimality gap": optimality_gap}
# Each step of the IQM's curve takes a bootstrap.
MOST_STEPS = 100


def aggregate_rows(results: Results) -> Rows:
    # Of one game, the median is the mean. The gap is that to a human.
    names = list(STATISTICS) if results.has_human_scores else ["IQM", "mean"]
    return [
        {"method": method, "statistic": name, **_estimate(name, scores), "scale": _scale(results)}
        for method, scores in _final_scores(results).items()
        for name in names
    ]


def profile_rows(results: Results) -> Rows:
    """Return each step of each method's profile. A row holds from its threshold up to the next."""
    rows = []
    for method, scores in _final_scores(results).items():
        thresholds = np.unique(np.concatenate(scores))
        shares = partial(profile, thresholds=thresholds)
        bounds = [[None, None]] * len(thresholds)
        if _has_seeds(scores):
            bounds = stratified_interval(shares, scores).T.tolist()
        for threshold, share, (low, high) in zip(thresholds.tolist(), shares(scores).tolist(), bounds, strict=True):
            row = {"method": method, "threshold": threshold, "value": share, "low": low, "high": high}
            rows.append(row | {"scale": _scale(results)})
    return rows


def iqm_rows(results: Results, curves: list[Curve]) -> Rows:
    """Return the IQM at the steps of evaluations, from the runs that have a score there, if every game has one."""
    rows = []
    for method, games in comparable_evaluations(results, curves).items():
        steps = steps_of_every_game(games)
        steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), MOST_STEPS)).round().astype(int)]
        tables = [np.array([line.at(steps) for line in lines]) for lines in games]
        for index, step in enumerate(steps):
            scores = [table[~np.isnan(table[:, index]), index] for table in tables]
            rows.append({"method": method, "steps": int(step), **_estimate("IQM", scores), "scale": _scale(results)})
    return rows


def comparable_evaluations(results: Results, curves: list[Curve]) -> dict[str, list[list[Line]]]:
    """Return the evaluations of each method on the common scale, by game and then by seed."""
    lines = {run: Line(steps, _scaled(run.game, scores.tolist())) for run, _, (steps, scores) in curves}
    return {
        method: [[lines[run] for run in runs] for runs in games.values()]
        for method, games in results.comparable().grouped().items()
    }


def steps_of_every_game(games: list[list[Line]]) -> np.ndarray:
    """Return the steps of the evaluations at which each game has a run with a score."""
    steps = np.unique(np.concatenate([line.x for lines in games for line in lines]))
    is_scored = [np.isfinite([line.at(steps) for line in lines]).any(axis=0) for lines in games]
    return steps[np.all(is_scored, axis=0)]


def _final_scores(results: Results) -> dict[str, list[np.ndarray]]:
    return {
        method: [_scaled(game, [run.score for run in runs]) for game, runs in games.items()]
        for method, games in results.comparable().grouped().items()
    }


def _scaled(game: str, scores: list[float]) -> np.ndarray:
    return np.array([human_normalized(game, score) for score in scores] if game in RANDOM_AND_HUMAN else scores)


def _scale(results: Results) -> str:
    return "human_normalized" if results.has_human_scores else "raw"


def _estimate(name: str, scores: list[np.ndarray]) -> dict[str, Any]:
    statistic = STATISTICS[name]
    low, high = stratified_interval(statistic, scores).tolist() if _has_seeds(scores) else (None, None)
    counts = {"games": len(scores), "runs": sum(map(len, scores))}
    return counts | {"value": float(statistic(scores)), "low": low, "high": high}


def _has_seeds(scores: list[np.ndarray]) -> bool:
    """With one seed of each game, nothing can be resampled."""
    return max(map(len, scores)) > 1

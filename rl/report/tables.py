"""The rows of a report's CSV files."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rl.report import statistics
from rl.report.curves import sample_together
from rl.report.results import Result, Results
from rl.report.scores import RANDOM_AND_HUMAN, human_normalized

Row = dict[str, Any]
_STATISTICS = {
    "median": statistics.median,
    "IQM": statistics.interquartile_mean,
    "mean": statistics.mean,
    "optimality gap": statistics.optimality_gap,
}
# Each step of the IQM's curve takes a bootstrap.
MOST_STEPS = 100


def run_rows(results: Results) -> Iterator[Row]:
    for run in results.finished:
        details = {"success_rate": run.success_rate, "truncated": run.truncated, "protocol": run.protocol}
        yield _evaluation_row(run, run.steps, run.score) | {"run": run.name} | details


def evaluation_rows(results: Results) -> Iterator[Row]:
    for run in results.finished:
        for steps, score in np.transpose(run.evaluations).tolist():
            yield _evaluation_row(run, int(steps), score)


def curve_rows(results: Results) -> Iterator[Row]:
    for run in results.finished:
        for steps, seconds, score in run.training.tolist():
            yield _identity(run) | {"steps": int(steps), "seconds": seconds, "score": score}


def game_rows(results: Results) -> Iterator[Row]:
    for method, games in results.by_method.items():
        for game, runs in games.items():
            scores = np.array([run.score for run in runs])
            mean, deviation = float(scores.mean()), float(scores.std(ddof=1)) if len(runs) > 1 else None
            row = {"method": method, "game": game, "seeds": len(runs), "mean": mean, "deviation": deviation}
            yield row | {"human_normalized": human_normalized(game, mean)}


def aggregate_rows(results: Results) -> Iterator[Row]:
    # Raw scores are of one game, whose median is its mean, and have no gap to a human.
    names = list(_STATISTICS) if results.has_human_scores else ["IQM", "mean"]
    for method, games in results.comparable.by_method.items():
        for name in names:
            yield {"method": method, "statistic": name} | _estimate(name, _final_scores(games)) | _scale(results)


def profile_rows(results: Results) -> Iterator[Row]:
    """Yield each step of each method's performance profile. A row holds from its threshold up to the next."""
    for method, games in results.comparable.by_method.items():
        scores = _final_scores(games)
        thresholds = np.unique(np.concatenate(scores))
        estimates = _with_interval(partial(statistics.profile, thresholds=thresholds), scores)
        for threshold, (value, low, high) in zip(thresholds.tolist(), estimates.T.tolist(), strict=True):
            yield {"method": method, "threshold": threshold, "value": value, "low": low, "high": high} | _scale(results)


def iqm_rows(results: Results) -> Iterator[Row]:
    """Yield the IQM at each evaluated step where every game has a score, over the runs that have one there."""
    for method, games in results.comparable.by_method.items():
        steps = steps_of_every_game(games)
        for step in steps[np.linspace(0, len(steps) - 1, min(len(steps), MOST_STEPS)).round().astype(int)]:
            scores = [_scaled(game, [run.evaluations.at(step) for run in runs]) for game, runs in games.items()]
            estimate = _estimate("IQM", [each[~np.isnan(each)] for each in scores])
            yield {"method": method, "steps": int(step)} | estimate | _scale(results)


def steps_of_every_game(games: dict[str, list[Result]]) -> np.ndarray:
    """Return the evaluated steps at which each game has a run with a score."""
    runs = [run for runs in games.values() for run in runs]
    steps, scores = sample_together([run.evaluations for run in runs])
    is_scored = [np.isfinite(scores[[run.game == game for run in runs]]).any(axis=0) for game in games]
    return steps[np.all(is_scored, axis=0)]


def _identity(run: Result) -> Row:
    return {"method": run.method, "game": run.game, "seed": run.seed}


def _evaluation_row(run: Result, steps: int, score: float) -> Row:
    return _identity(run) | {"steps": steps, "score": score, "human_normalized": human_normalized(run.game, score)}


def _final_scores(games: dict[str, list[Result]]) -> list[np.ndarray]:
    return [_scaled(game, [run.score for run in runs]) for game, runs in games.items()]


def _scaled(game: str, scores: list[Any]) -> np.ndarray:
    return np.array([human_normalized(game, score) for score in scores] if game in RANDOM_AND_HUMAN else scores)


def _scale(results: Results) -> Row:
    return {"scale": "human_normalized" if results.has_human_scores else "raw"}


def _estimate(name: str, scores: list[np.ndarray]) -> Row:
    value, low, high = _with_interval(_STATISTICS[name], scores).tolist()
    return {"games": len(scores), "runs": sum(map(len, scores)), "value": value, "low": low, "high": high}


def _with_interval(statistic: statistics.Statistic, scores: list[np.ndarray]) -> np.ndarray:
    """Return [3, ...]: the value and its interval, which is None with one seed of each game."""
    estimates = np.array([statistic(scores), *statistics.stratified_interval(statistic, scores)]).astype(object)
    if max(map(len, scores)) == 1:
        estimates[1:] = None
    return estimates

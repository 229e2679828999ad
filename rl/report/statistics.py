"""The aggregates of Agarwal et al. (2021). Scores come as one array for each game, whose last axis is its seeds."""

from collections.abc import Callable, Sequence

import numpy as np

Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]
_RESAMPLES = 10_000


def median(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the median over games of each game's mean."""
    return np.median([game.mean(axis=-1) for game in scores], axis=0)


def interquartile_mean(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean of all runs but the lowest and the highest quarter, each rounded down."""
    runs = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    cut = runs.shape[-1] // 4
    return runs[..., cut : runs.shape[-1] - cut].mean(axis=-1)


def stratified_interval(statistic: Statistic, scores: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the 95% percentile interval of `statistic` when each game's seeds are resampled apart."""
    random = np.random.default_rng(0)
    low, high = np.percentile(statistic([random.choice(game, (_RESAMPLES, len(game))) for game in scores]), [2.5, 97.5])
    return float(low), float(high)

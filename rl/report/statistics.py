"""The aggregates of Agarwal et al. (2021). Scores come as one array for each game, whose last axis is its seeds."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import trim_mean

Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]
_RESAMPLES = 10_000


def median(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the median over games of each game's mean."""
    return np.median([game.mean(axis=-1) for game in scores], axis=0)


def interquartile_mean(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean of all runs but the lowest and the highest quarter, each rounded down."""
    return trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def mean(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean over games of each game's mean."""
    return np.mean([game.mean(axis=-1) for game in scores], axis=0)


def optimality_gap(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean over all runs of how far each falls short of 1."""
    return (1 - np.concatenate(scores, axis=-1)).clip(min=0).mean(axis=-1)


def profile(scores: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """Return [..., thresholds]: the share of all runs that score more than each threshold."""
    runs = np.concatenate(scores, axis=-1)
    return np.stack([(runs > threshold).mean(axis=-1) for threshold in thresholds], axis=-1)


def stratified_interval(statistic: Statistic, scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return [2, ...]: the 95% percentile interval of `statistic` when each game's seeds are resampled apart.

    `scipy.stats.bootstrap` does the same, but refuses a game that has one seed.
    """
    random = np.random.default_rng(0)
    resampled = [random.choice(game, (_RESAMPLES, len(game))) for game in scores]
    return np.percentile(statistic(resampled), [2.5, 97.5], axis=0)

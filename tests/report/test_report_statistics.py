import numpy as np
import pytest
from scipy import stats

from rl.report import tables
from rl.report.results import read_results
from rl.report.scores import RANDOM_AND_HUMAN
from rl.report.statistics import interquartile_mean, mean, median, optimality_gap, profile, stratified_interval
from tests.report.reports import log_evaluations, numbers, write_run


def mean_of_the_middle_half(*games, axis=-1):
    runs = np.sort(np.concatenate(games, axis), axis)
    quarter = runs.shape[axis] // 4
    return runs[..., quarter:-quarter].mean(axis)


REFERENCES = {
    median: lambda *games, axis=-1: np.median([np.mean(game, axis) for game in games], 0),
    interquartile_mean: mean_of_the_middle_half,
    mean: lambda *games, axis=-1: sum(np.mean(game, axis) for game in games) / len(games),
    optimality_gap: lambda *games, axis=-1: 1 - np.minimum(np.concatenate(games, axis), 1).mean(axis),
}
ESTIMATE = ("value", "low", "high")


@pytest.mark.parametrize("seeds", [(5, 5, 5, 5, 5), (3, 6, 4, 10)])
@pytest.mark.parametrize("statistic", REFERENCES)
def test_the_statistics_and_their_intervals_equal_plain_versions_under_scipys_bootstrap(statistic, seeds):
    random = np.random.default_rng(1)
    scores = [random.lognormal(game / 2, 0.5, count) for game, count in enumerate(seeds)]
    assert statistic(scores) == pytest.approx(REFERENCES[statistic](*scores))
    # Given several samples, SciPy resamples each apart.
    low, high = stats.bootstrap(scores, REFERENCES[statistic], method="percentile", rng=2).confidence_interval
    assert stratified_interval(statistic, scores) == pytest.approx((low, high), abs=0.04 * (high - low))


def test_a_profile_counts_the_runs_that_score_strictly_more():
    scores = [np.array([0.0, 1.0]), np.array([1.0, 3.0, 2.0])]
    assert profile(scores, np.array([-1, 0, 1, 2.5, 3])).tolist() == [1, 4 / 5, 2 / 5, 1 / 5, 0]


def test_a_profiles_band_resamples_each_game_apart(tmp_path):
    # Venture's random and human scores are 0 and 1,187.5, and Freeway's 0 and 29.6.
    for seed, share in enumerate((1, 2)):
        write_run(tmp_path, "venture", seed, share * 1187.5)
        write_run(tmp_path, "freeway", seed, 0.0)
    rows = list(tables.profile_rows(read_results([tmp_path])))
    # Venture always gives two of the four runs. Of these, none, one or both score more than 1.
    assert numbers(rows, "threshold", *ESTIMATE) == [[0, 0.5, 0.5, 0.5], [1, 0.25, 0, 0.5], [2, 0, 0, 0]]


def test_the_iqm_against_steps_by_hand(tmp_path):
    shares = {
        ("venture", 0): {5: 9, 10: 0, 20: 1, 30: 2},  # At 5, Freeway has no score.
        ("venture", 1): {10: 1, 30: 5},  # 3 at 20.
        ("freeway", 0): {10: 0.5, 20: 2, 30: 4},
        ("freeway", 1): {20: 8, 30: 8},  # Missing at 10.
    }
    for (game, seed), curve in shares.items():
        scores = {step: share * RANDOM_AND_HUMAN[game][1] for step, share in curve.items()}
        log_evaluations(write_run(tmp_path, game, seed, scores[30], steps=30), scores)
    results = read_results([tmp_path])
    rows = list(tables.iqm_rows(results))
    # Of three runs none is trimmed. Of four, the lowest and the highest are.
    expected = [[10, 3, (0 + 1 + 0.5) / 3], [20, 4, (2 + 3) / 2], [30, 4, (4 + 5) / 2]]
    np.testing.assert_allclose(numbers(rows, "steps", "runs", "value"), expected, rtol=1e-6)
    # One resample in 16 is 2, 2, 4, 4, and one is 5, 5, 8, 8.
    assert numbers(rows, "low", "high")[-1] == pytest.approx([3, 6.5])
    (final,) = (row for row in list(tables.aggregate_rows(results)) if row["statistic"] == "IQM")
    assert numbers([final], *ESTIMATE) == numbers(rows[-1:], *ESTIMATE)


def test_a_reports_numbers_equal_rliables(tmp_path):
    library = pytest.importorskip("rliable.library")
    metrics = pytest.importorskip("rliable.metrics")
    games, steps = list(RANDOM_AND_HUMAN)[:10], (10, 20, 30)
    shares = np.random.default_rng(1).lognormal(np.linspace(-2, 1, 10)[:, None], 0.5, (5, len(games), len(steps)))
    for seed, place in np.ndindex(5, len(games)):
        random, human = RANDOM_AND_HUMAN[games[place]]
        scores = (random + (human - random) * shares[seed, place]).tolist()
        directory = write_run(tmp_path, games[place], seed, scores[-1], steps=steps[-1])
        log_evaluations(directory, dict(zip(steps, scores, strict=True)))
    results = read_results([tmp_path])
    np.random.seed(0)  # rliable draws from the global generator.

    def check(rows, values, intervals, *, margin=None):
        ours = np.array(numbers(rows, *ESTIMATE)).T
        low, high = intervals["ours"]
        np.testing.assert_allclose(ours[0], values["ours"], rtol=1e-6)
        assert (abs(ours[1:] - [low, high]) <= (margin or 0.04 * (high - low))).all()

    def aggregate(scores):
        names = ("median", "iqm", "mean", "optimality_gap")
        return np.array([getattr(metrics, f"aggregate_{name}")(scores) for name in names])

    def iqm_of_each_step(scores):
        return np.array([metrics.aggregate_iqm(scores[..., step]) for step in range(len(steps))])

    final = {"ours": shares[..., -1]}
    check(list(tables.aggregate_rows(results)), *library.get_interval_estimates(final, aggregate, reps=10_000))
    rows = list(tables.iqm_rows(results))
    check(rows, *library.get_interval_estimates({"ours": shares}, iqm_of_each_step, reps=10_000))
    rows = list(tables.profile_rows(results))
    thresholds = [row["threshold"] + 1e-9 for row in rows]  # Clear of the rounding of a score.
    # A bound is a count of runs, and may differ by one.
    check(rows, *library.create_performance_profile(final, thresholds), margin=1.001 / 50)

import csv
from functools import cache

import numpy as np
import pytest
from scipy import stats

from rl.cli import report
from rl.cli.settings import load_config
from rl.errors import UserError
from rl.report.statistics import interquartile_mean, median, stratified_interval
from rl.runs.board import Board
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir

REFERENCES = {
    median: lambda *games, axis=-1: np.median([np.mean(game, axis) for game in games], 0),
    interquartile_mean: lambda *games, axis=-1: stats.trim_mean(np.concatenate(games, axis), 0.25, axis),
}


@pytest.mark.parametrize("seeds", [(5, 5, 5, 5, 5), (3, 6, 4, 10)])
@pytest.mark.parametrize("statistic", REFERENCES)
def test_the_statistics_and_their_intervals_equal_scipys(statistic, seeds):
    random = np.random.default_rng(1)
    scores = [random.lognormal(game / 2, 0.5, count) for game, count in enumerate(seeds)]
    assert statistic(scores) == pytest.approx(REFERENCES[statistic](*scores))
    # Given several samples, SciPy resamples each apart.
    low, high = stats.bootstrap(scores, REFERENCES[statistic], method="percentile", rng=2).confidence_interval
    assert stratified_interval(statistic, scores) == pytest.approx((low, high), abs=0.04 * (high - low))


@cache
def config_of(*overrides):
    return load_config(overrides)


def write_run(sweep, game, seed, score, *overrides):
    config, directory = (
        config_of(f"env.game={game}", f"seed={seed}", *overrides),
        RunDir(sweep / f"{game}{seed}{len(overrides)}"),
    )
    directory.path.mkdir()
    directory.write_config(config)
    if score is not None:
        directory.write_summary({"task": game, "steps": 9, "eval_return": score, "eval_protocol": config.env.protocol})
    return directory


def table(sweep, name):
    with (sweep / f"report/{name}.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_report_by_hand(tmp_path, capsys):
    # Freeway's random and human scores are 0 and 29.6, and Venture's 0 and 1,187.5.
    for game, human, shares in (("freeway", 29.6, (0.5, 1.0)), ("venture", 1187.5, (2.0, 8.0)), ("klax", 1, (5, 5))):
        for seed, share in enumerate(shares):
            write_run(tmp_path, game, seed, share * human)
    write_run(tmp_path, "freeway", 0, 0.0, "agent.n_step=1")
    write_run(tmp_path, "pong", 0, None)
    SweepDir(tmp_path).plan(["never"])
    report.main([str(tmp_path)])

    found = {(row["method"], row["statistic"]): row for row in table(tmp_path, "aggregates")}
    for statistic, expected in {"median": [(0.75 + 5) / 2, 1.25, 4.5], "IQM": [(1 + 2) / 2, 1.25, 4.5]}.items():
        row = found["rainbow agent.n_step=5", statistic]
        assert [float(row[key]) for key in ("value", "low", "high")] == pytest.approx(expected)
    text = capsys.readouterr().out
    assert "| rainbow agent.n_step=1 | IQM | 1 | 1 | 0.0% | needs 2 seeds |" in text
    assert "| freeway | rainbow agent.n_step=5 | 2 | 22.2 | 10.5 | 75.0% |" in text
    assert "`never`: missing" in text and "`pong00`: unfinished" in text and "in no aggregate: klax" in text


def test_a_resumed_runs_curve_leaves_out_what_was_lost(tmp_path):
    directory = write_run(tmp_path, "pong", 0, 1.0)
    for start, points in ((0, {10: 1, 20: 2, 30: 99}), (20, {30: 3, 40: 4})):
        board = Board(directory.path, step=start)
        for step, score in points.items():
            board.add_scalars({"episode/return": score, "time/seconds": step / 2}, step)
        board.close()
    report.main([str(tmp_path)])
    found = [[float(row[key]) for key in ("steps", "seconds", "score")] for row in table(tmp_path, "curves")]
    assert found == [[10, 5, 1], [20, 10, 2], [30, 15, 3], [40, 20, 4]]


@pytest.mark.parametrize(
    ("override", "message"),
    [("env.repeat_prob=0", "(?s)different protocols.*sticky actions 0.25.*no sticky"), ("threads=2", "one run twice")],
)
def test_runs_that_cannot_be_put_together_are_refused(tmp_path, override, message):
    write_run(tmp_path, "pong", 0, 1.0)
    write_run(tmp_path, "pong", 0, 1.0, override)
    with pytest.raises(UserError, match=message):
        report.main([str(tmp_path)])
    assert not (tmp_path / "report").exists()


def test_a_directory_without_scores_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no runs"):
        report.main([str(tmp_path / "nothing")])
    write_run(tmp_path, "pong", 0, None)
    with pytest.raises(UserError, match="pong00: unfinished"):
        report.main([str(tmp_path)])

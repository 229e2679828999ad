"""`metrics.csv` loses no row, wherever it is cut."""

from contextlib import closing

import pytest

from rl.loggers.csv import CsvLogger
from rl.loggers.tensorboard import TensorBoardLogger
from rl.report.curves import read_log, select

POINTS = {1: {"a": 0.5}, 12: {"a": 1.25, "b": 3e-9}, 128: {"a": -2, "b": 4.5e-12}}
TEXT = "step,a,b\n1,0.5,\n12,1.25,3e-09\n128,-2,4.5e-12\n"


@pytest.fixture
def path(tmp_path):
    with closing(TensorBoardLogger(tmp_path, step=0)) as board:
        for step, scalars in POINTS.items():
            board.add_scalars(scalars, step)
    return tmp_path / "metrics.csv"


def test_a_resume_and_a_report_take_from_the_events_whatever_was_cut_off(path):
    for length in range(len(TEXT) + 1):
        path.write_text(TEXT[:length])
        assert select(read_log(path.parent, 128), "b").ravel() == pytest.approx(
            [12, 3e-9, 128, 4.5e-12], abs=0, rel=1e-6
        )
        CsvLogger(path, step=128, is_resumed=True).add_scalars({"a": 7}, 200)
        assert path.read_text() == TEXT + "200,7,\n"


@pytest.mark.parametrize("left", [TEXT[:-1], TEXT[:20], None])
def test_a_file_that_is_cut_or_deleted_while_the_run_trains_is_repaired(path, left):
    logger = CsvLogger(path, step=128, is_resumed=True)
    path.unlink()
    if left:
        path.write_text(left)
    logger.add_scalars({"a": 7}, 200)
    assert path.read_text() == TEXT + "200,7,\n"


def test_without_events_a_last_row_needs_no_newline_and_a_gap_is_said(tmp_path, caplog):
    (path := tmp_path / "metrics.csv").write_text(TEXT[:-1])
    CsvLogger(path, step=128, is_resumed=True)
    assert path.read_text() == TEXT and not caplog.text
    path.write_text(TEXT.removesuffix("8,-2,4.5e-12\n"))
    CsvLogger(path, step=128, is_resumed=True)
    assert path.read_text() == "step,a,b\n1,0.5,\n12,1.25,3e-09\n"
    assert "no rows after step 12, up to step 128" in caplog.text

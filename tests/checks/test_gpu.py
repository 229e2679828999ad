"""resident-check."""

import re
import timeit

import pytest
import torch

from envs.atari import _parity
from rl.checks import gpu
from rl.cli import check
from rl.errors import UserError
from tests.helpers import LONG
from tests.rehearsal import IS_REHEARSAL


def test_every_check_that_applies_passes(device, capsys, monkeypatch):
    if not LONG:
        monkeypatch.setattr(gpu, "_BATCH_SIZES", (64,))
        monkeypatch.setattr(timeit.Timer, "autorange", lambda timer: (1, timer.timeit(1)))
    if device.type == "cuda" and IS_REHEARSAL and not LONG:
        pytest.skip("set RESIDENT_LONG_TESTS=1")
    check.main([f"device={device}", "threads=1"])
    report = capsys.readouterr().out
    assert f"No check(s) failed on {device}" in report
    assert report.count("skipped: it needs a GPU") == (2 if device.type == "cpu" else 0)
    assert len(re.findall(r"[1-9][\d,]* steps/s", report)) == (5 if device.type == "cpu" else 9)
    assert re.search(r"3 games in a batch: [1-9].*pool of starts.*Evaluating", report, re.DOTALL)
    assert re.search(r"64 envs: [1-9][\d,]* frames/s, translated", report)
    assert re.search(r"interpreted.*[1-9][\d,]* frames/s|frames/s, interpreted", report)
    assert len(re.findall(r"ok, .*: 33 envs", report)) == (2 if device.type == "cpu" else 7)


def test_a_failure_is_reported_and_the_other_checks_still_run(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "compare", lambda game, frames, **_: _parity.compare(game, 1, rules={"top": 30}))
    monkeypatch.setattr(gpu.GpuCheck, "_training_speed", lambda self: [])
    monkeypatch.setattr(timeit.Timer, "autorange", lambda timer: (1, timer.timeit(1)))
    monkeypatch.setattr(gpu.GpuCheck, "_many", lambda self: [])
    monkeypatch.setattr(gpu, "_BATCH_SIZES", (64,))
    monkeypatch.setattr(gpu.GpuCheck, "_observations", lambda self: [])
    with pytest.raises(SystemExit, match="a check failed"):
        check.main(["device=cpu", "threads=1"])
    assert re.search(r"FAILED.*screen differs.*frames/s.*1 check\(s\) failed", capsys.readouterr().out, re.DOTALL)


def test_it_never_settles_for_the_cpu_unasked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=r"device=cuda is absent.*device=cpu"):
        check.main([])
    with pytest.raises(UserError, match="only device= and threads="):
        check.main(["seed=1"])

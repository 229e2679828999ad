import gc
import os
import tempfile

import pytest
import torch

from tests.rehearsal import IS_REHEARSAL

# Tests run in parallel processes, and spinning threads slow each other down badly.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Most objects here live long, so frequent collections find little.
gc.set_threshold(50_000, 10, 10)
# The record of the runs that a user has written.
_STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _STATE.name


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would visit all of torch.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and torch finds none")
    if item.get_closest_marker("rehearsal") and not IS_REHEARSAL:
        pytest.skip("needs the mock CUDA runtime: make rehearse")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device("cuda:0" if request.param == "cuda" else "cpu")


@pytest.fixture
def no_figures(monkeypatch):
    """For a test that reads only a report's tables. Drawing takes seconds, and is left to the long tests."""
    if not os.environ.get("RESIDENT_LONG_TESTS"):
        monkeypatch.setattr("rl.report.files._figures", lambda *_: [])

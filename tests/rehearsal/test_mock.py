"""The rehearsal catches planted faults."""

import subprocess
import sys

import pytest
import torch

from tests.helpers import LONG, ROOT

pytestmark = [pytest.mark.gpu, pytest.mark.rehearsal, pytest.mark.smoke]

SETUP = """
import ctypes, torch
from torch.cuda import default_stream, stream
x, main, side = torch.ones(2, 2, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()
graph, event = torch.cuda.CUDAGraph(), torch.cuda.Event()
event.record()
"""
CAPTURE = 'with torch.cuda.graph(graph, stream=main, capture_error_mode="thread_local"):\n    '
FORK = CAPTURE + "side.wait_stream(main)\n    "
FAULTS = {
    "freed workspace": (
        f"with stream(main): x @ x\n{CAPTURE}x @ x\ntorch._C._cuda_clearCublasWorkspaces(); graph.replay()",
        "workspace that was freed",
    ),
    "race": (f"{FORK}x += 1\n    with stream(side): y = x * 2\n    main.wait_stream(side)", "races with"),
    "early reuse": (
        f"{CAPTURE}y = x + 1; side.wait_stream(main)\n    with stream(side): z = y * 2\n"
        "    del y; y = x * 3; main.wait_stream(side)",
        "races with",
    ),
    "item": (CAPTURE + "x.sum().item()", "operation not permitted when stream is capturing"),
    "nonzero": (CAPTURE + "x.nonzero()", "operation not permitted when stream is capturing"),
    "two devices": ("x + torch.ones(2)", "Expected all tensors to be on the same device"),
    "upload": (CAPTURE + "torch.tensor([1.0], device='cuda')", "capture"),
    "synchronize": (CAPTURE + "torch.cuda.synchronize()", "900 in a capture: cudaDeviceSynchronize"),
    "query": (CAPTURE + "event.query()", "900 in a capture: cudaEventQuery"),
    "malloc": (CAPTURE + "ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), 8)", "capture: cudaMalloc"),
    "new handle": (CAPTURE + "x @ x", "900 in a capture: cublasCreate"),
    "default stream": (CAPTURE + "with stream(default_stream()): x += 1", "error 906"),
    "escape": (CAPTURE + "with stream(side): x += 1", "ran on a stream outside the capture"),
    "no join": (FORK + "with stream(side): x += 1", "error 904"),
    "outside event": (CAPTURE + "main.wait_stream(side)", "error 905"),
    "host reads the device": ("ctypes.string_at(x.data_ptr(), 4)", "Segmentation fault"),
}


@pytest.mark.parametrize("fault", FAULTS if LONG else ["freed workspace", "race"])
def test_a_planted_fault_fails_the_rehearsal(fault):
    if fault == "freed workspace" and torch.__version__ >= "2.16":
        pytest.skip("this torch keeps no workspace that could be freed so")
    code, expected = FAULTS[fault]
    command = [sys.executable, "-m", "tests.rehearsal", sys.executable, "-X", "faulthandler", "-c", SETUP + code]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode and expected in result.stderr, result.stderr

"""The PTX machine itself, on small kernels whose results are known."""

import ctypes

import numpy as np
import pytest

from envs.atari.runtime import kernels
from envs.native import nvrtc
from envs.native.cache import Source
from tests.ptx.assemble import Kernel

pytestmark = pytest.mark.ptx
BODIES = {
    "shuffles": """
        out[t] = __shfl_sync(ALL, t, 5) + 100 * __shfl_up_sync(ALL, t, 2);
        out[64 + t] = __shfl_down_sync(ALL, t, 3) + 100 * __shfl_xor_sync(ALL, t, 1);""",
    "votes": """
        out[t] = __ballot_sync(ALL, t % 8 == 1 && t < 48);
        out[64 + t] = __any_sync(ALL, t == 40) + 2 * __all_sync(ALL, t != 40);""",
    "halves": "out[t] = t & 16 ? __shfl_sync(0xFFFF0000, t, 31) : __shfl_sync(0xFFFF, t, 0);",
    "barrier": "cells[t] = t; __syncthreads(); out[t] = cells[63 - t];",
    "reads_an_earlier_thread": "cells[t] = t; out[t] = cells[t ? t - 1 : 0];",
    "reads_a_later_thread": "cells[t] = t; out[t] = cells[t < 63 ? t + 1 : 63];",
    "deadlock": "if (t % 32) __syncwarp(); else __syncthreads(); out[t] = 0;",
    "absent_lane": "if (t % 32) out[t] = __shfl_sync(0xFFFFFFFE, t, 0);",
    "unknown": "out[t] = __sinf(t);",
}
THREADS = np.arange(64)


@pytest.fixture(scope="module")
def run():
    head = "constexpr unsigned ALL = ~0u; __shared__ volatile unsigned cells[64];\n"
    form = 'extern "C" __global__ void {}(unsigned* out) {{ const unsigned t = threadIdx.x; {} }}\n'
    source = head + "".join(form.format(*each) for each in BODIES.items())
    ptx = nvrtc.compile_source(Source("a test", {"a.cu": source}, "a.cu"), 75, kernels.CUDA_OPTIONS).ptx

    def run(name, *, backwards=False):
        out = np.zeros((2, 64), np.uint32)
        pointer, buffers = ctypes.c_void_p(out.ctypes.data), [(out.ctypes.data, out.nbytes, True)]
        if error := Kernel(ptx, name).run(ctypes.addressof(pointer), 1, 64, 0, buffers, backwards=backwards):
            raise RuntimeError(error)
        return out.tolist()

    return run


@pytest.mark.parametrize("backwards", [False, True])
def test_shuffles_votes_and_barriers_work_in_both_orders(run, backwards):
    lane, first = THREADS % 32, THREADS // 32 * 32
    up, down = np.where(lane >= 2, THREADS - 2, THREADS), np.where(lane < 29, THREADS + 3, THREADS)
    assert run("shuffles", backwards=backwards) == [list(first + 5 + 100 * up), list(down + 100 * (THREADS ^ 1))]
    assert run("votes", backwards=backwards) == [[0x02020202] * 32 + [0x0202] * 32, [2] * 32 + [1] * 32]
    assert run("halves", backwards=backwards)[0] == [0] * 16 + [31] * 16 + [32] * 16 + [63] * 16
    assert run("barrier", backwards=backwards)[0] == list(63 - THREADS)


def test_one_order_or_the_other_shows_a_missing_barrier(run):
    earlier, later = list((THREADS - 1).clip(0)), list((THREADS + 1).clip(max=63))
    assert [run("reads_an_earlier_thread", backwards=each)[0] == earlier for each in (False, True)] == [True, False]
    assert [run("reads_a_later_thread", backwards=each)[0] == later for each in (False, True)] == [False, True]


@pytest.mark.parametrize(
    ("name", "message"),
    [("deadlock", "deadlock"), ("absent_lane", "takes no part"), ("unknown", "PTX instruction sin")],
)
def test_misuse_is_an_error(run, name, message):
    with pytest.raises(RuntimeError, match=message):
        run(name)

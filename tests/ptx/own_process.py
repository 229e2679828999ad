"""Run tests in one process of their own, where the stand-in takes the place of the CUDA driver."""

import atexit
import contextlib
import functools
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

from envs.atari.runtime import kernels, starts
from envs.native import nvrtc
from tests.ptx.stand_in import driver


@functools.cache
def process():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=prepare)
    atexit.register(pool.shutdown)
    return pool


def prepare():
    driver()
    starts._MAX_RESETS = 2


def run_test(module, name, arguments):
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from failure


def in_own_process(test):
    @functools.wraps(test)
    def run(**arguments):
        process().submit(run_test, test.__module__, test.__name__, arguments).result()

    return run


@contextlib.contextmanager
def planted(file, edits):
    """Give the stand-in kernels in which a file has been edited. Only the module that holds it is compiled anew."""
    unedited = driver().compiled

    def compiled(source, architecture):
        if (file == "beam_batched.h") != (source.main == "warp.cu"):
            return unedited(source, architecture)
        files = dict(source.files)
        for old, new in edits:
            assert files[file].count(old) == 1
            files[file] = files[file].replace(old, new)
        options = [*kernels.CUDA_OPTIONS, "--ptxas-options=-O0"]  # Only the PTX runs.
        return nvrtc.compile_source(source._replace(files=files), architecture, options)

    with (
        mock.patch.object(driver(), "compiled", compiled),
        mock.patch.object(kernels, "cuda_kernel", functools.cache(kernels.CudaKernel)),
    ):
        yield

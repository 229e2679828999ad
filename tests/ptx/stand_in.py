"""A stand-in for the CUDA driver, which executes NVRTC's PTX on the CPU and checks how it is called.

`cuda.bindings` and the product's launch code run against it unchanged. It takes the place of `libcuda` for the rest
of the process, so use it in a process of its own.
"""

import contextlib
import ctypes
import functools
import pickle
from ctypes import POINTER, c_char_p, c_int, c_uint, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from envs.atari import _build, _cuda, _host, _nvrtc, _operator
from envs.atari._layout import BUFFERS
from tests.ptx.translate import translate

# The real bindings look every function up through this one. Python fills in the table.
LIBCUDA = """
extern "C" {
void* (*look_up)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int* status) {
  *function = look_up(name);
  if (status) *status = !*function;
  return 0;
}
}
"""
READ_ONLY = {"game", "pool_states", "pool_screens", "actions", "second_actions"}
ILLEGAL_ADDRESS = 700
CONTEXT, STREAM = 0xC0, 0x5700  # Plus the device's index.


@functools.cache
def compiled(architecture):
    """Return `_nvrtc.compile_for(architecture)`, with ptxas's report in its log."""

    def make():
        return pickle.dumps(_nvrtc.compile_for(architecture, ["--ptxas-options=-v"]))

    key = [str(architecture), str(_nvrtc.version()), *_nvrtc._OPTIONS]
    return pickle.loads(_build.cached("nvrtc.pickle", key, make, doing="Compiling for a test").read_bytes())


def load_ptx(ptx):
    source, blocks = translate(ptx)
    files = {"ptx.cpp": source, "machine.h": Path(__file__).with_name("machine.h").read_text()}
    options = ["-std=c++17", "-Og", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
    library = ctypes.CDLL(str(_host.build("ptx.cpp", [*options, "-Wl,-Bsymbolic"], files)))
    library.run_grid.restype, library.blocks = c_char_p, blocks
    return library


def api(*argument_types):
    """Mark a method as a driver function. A failed assertion is recorded, and the call returns an error."""

    def mark(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *argument_types)
        return method

    return mark


class Driver(TorchDispatchMode):
    """Two devices of different architectures. As a dispatch mode, it learns which memory each launch may touch."""

    def __init__(self):
        super().__init__()
        self.architectures, self.version, self.out_of_memory = [86, 120], 99000, False
        self.contexts, self.functions, self.modules, self.errors, self.launches = [], [], [], [], []
        self.stream_offset, self.device, self.buffers = 0, None, []
        self.ptx_for = lambda architecture: compiled(architecture).ptx

        methods = {name: method for name, method in vars(Driver).items() if hasattr(method, "signature")}
        self._callbacks = {name.encode(): each.signature(self._guarded(each)) for name, each in methods.items()}
        self._look_up = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._callbacks.get(name), c_void_p).value
        )
        path = _host.build("libcuda.cpp", ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"], {"libcuda.cpp": LIBCUDA})
        library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        c_void_p.in_dll(library, "look_up").value = ctypes.cast(self._look_up, c_void_p).value

    @contextlib.contextmanager
    def as_device(self, index):
        """Send the emulator's launches, whose tensors are really on the CPU, to CUDA device `index`."""
        self.device = index

        def current_stream(device):
            return SimpleNamespace(cuda_stream=STREAM + device.index + self.stream_offset)

        with (
            mock.patch.object(_operator, "kernel_for", lambda _: _cuda.cuda_kernel(index)),
            mock.patch.object(torch.cuda, "current_stream", current_stream),
            self,
        ):
            try:
                yield
            except RuntimeError as error:
                if self.errors:
                    raise AssertionError(self.errors.pop()) from error
                raise
            finally:
                assert not self.contexts, "a pushed context was not popped"

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is _operator.launch:
            named = zip(BUFFERS, args[0], strict=True)
            self.buffers = [(each.data_ptr(), each.nbytes, name not in READ_ONLY) for name, each in named]
        return operator(*args, **(kwargs or {}))

    def _guarded(self, method):
        def call(*arguments):
            try:
                return method(self, *arguments) or 0
            except Exception as error:
                self.errors.append(f"{method.__name__}: {error!r}")
                return ILLEGAL_ADDRESS

        return call

    @api(c_uint)
    def cuInit(self, flags):
        assert flags == 0

    @api(POINTER(c_int))
    def cuDriverGetVersion(self, version):
        version[0] = self.version

    @api(POINTER(c_int), c_int)
    def cuDeviceGet(self, device, index):
        assert index == self.device, "another device"
        device[0] = index

    @api(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = dict(zip((75, 76), divmod(self.architectures[device], 10), strict=True))[attribute]

    @api(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, b"Stand-in\0", 9)

    @api(POINTER(c_void_p), c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT + device

    @api(c_void_p)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    @api(POINTER(c_void_p))
    def cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()

    @api(POINTER(c_void_p), c_void_p)
    def cuModuleLoadData(self, module, image):
        if self.out_of_memory:
            return 2
        context = self.contexts[-1]
        architecture = self.architectures[context - CONTEXT]
        assert architecture_of(ctypes.string_at(image, 64)) == architecture, "a cubin for another architecture"
        self.modules.append((context, load_ptx(self.ptx_for(architecture))))
        module[0] = len(self.modules)

    @api(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        context, library = self.modules[module - 1]
        self.functions.append((context, library, library[name.decode()]))
        function[0] = len(self.functions)

    @api(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(self, function, blocks, by, bz, threads, ty, tz, shared, stream, parameters, extra):
        context, library, kernel = self.functions[function - 1]
        assert self.contexts[-1:] == [context] == [CONTEXT + self.device], "not the device's context"
        assert stream == STREAM + self.device + self.stream_offset, "not the caller's stream"
        assert (by, bz, ty, tz, extra) == (1, 1, 1, 1, None) and blocks > 0 and 0 < threads <= 1024
        self.launches.append(kernel.__name__)
        regions = (c_uint64 * 3 * len(self.buffers))(*self.buffers)
        error = library.run_grid(kernel, c_void_p(parameters[0]), blocks, threads, shared, regions, len(regions))
        assert error is None, error


def architecture_of(cubin):
    """Read the ELF header's flags, whose layout changed with version 8 of CUDA's ABI."""
    assert cubin[:4] == b"\x7fELF"
    return cubin[49] if cubin[8] >= 8 else cubin[48]


@functools.cache
def driver():
    return Driver()

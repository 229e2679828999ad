"""A stand-in for the CUDA driver, which executes NVRTC's PTX on the CPU and checks how it is called.

`cuda.bindings` and the product's launch code run against it unchanged. It takes the place of `libcuda` for the rest
of the process, so use it in a process of its own.
"""

import contextlib
import ctypes
import functools
import pickle
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from envs.atari.games.roms import find_rom
from envs.atari.kernel.layout import BUFFERS
from envs.atari.kernel.sources import kernel_source
from envs.atari.runtime import kernels, translations
from envs.native import cpp, nvrtc
from envs.native.cache import CacheEntry, Source
from tests.ptx.assemble import Kernel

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
ARCHITECTURES = (75, 90, 120)  # NVRTC has another back end for the last.
CONTEXT, STREAM = 0xC0, 0x5700  # Plus the device's index.


def compile_with_report(source, architecture):
    """Return the emulator's `nvrtc.Compiled`, with ptxas's report in its log."""
    options = [*kernels.CUDA_OPTIONS, "--ptxas-options=-v"]

    def make():
        return pickle.dumps(nvrtc.compile_source(source, architecture, options))

    key = (source.files, source.main, options, nvrtc.version())
    return pickle.loads(
        CacheEntry(f"sm_{architecture}.pickle", key, make, doing="Compiling for a test").get().read_bytes()
    )


@functools.cache
def compiled(architecture, program=None):
    return compile_with_report(kernel_source(program, cuda=True), architecture)


def translation_of(game):
    """Return a game's program, profiled on the CPU."""
    return translations.Translation(find_rom(game, None), torch.device("cpu")).translate()


def api(*argument_types):
    """Mark a method as a driver function. A failed assertion is recorded, and the call returns an error."""

    def mark(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *argument_types)
        return method

    return mark


class Driver(TorchDispatchMode):
    """A device for each of `ARCHITECTURES`. As a dispatch mode, it learns which memory each launch may touch."""

    def __init__(self):
        super().__init__()
        self.version, self.out_of_memory, self.traced = 99000, False, False
        self.contexts, self.functions, self.modules, self.errors, self.launches = [], [], [], [], []
        self.stream_offset, self.device, self.buffers = 0, None, []
        self.compiled, self._ptx_of = compile_with_report, {}

        methods = {name: method for name, method in vars(Driver).items() if hasattr(method, "signature")}
        self._callbacks = {name.encode(): each.signature(self._guarded(each)) for name, each in methods.items()}
        self._look_up = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._callbacks.get(name), c_void_p).value
        )
        source = Source("the stand-in driver", {"libcuda.cpp": LIBCUDA}, "libcuda.cpp")
        path = cpp.library(source, ["-Wl,-soname,libcuda.so.1"]).get()
        library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        c_void_p.in_dll(library, "look_up").value = ctypes.cast(self._look_up, c_void_p).value

    @contextlib.contextmanager
    def as_device(self, index):
        """Send the emulator's launches, whose tensors are really on the CPU, to CUDA device `index`."""
        self.device = index

        def current_stream(device):
            return SimpleNamespace(cuda_stream=STREAM + device.index + self.stream_offset)

        with (
            mock.patch.object(kernels, "kernel_for", lambda _: kernels.cuda_kernel(index)),
            mock.patch.object(nvrtc, "module", self._module),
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
        if operator is kernels.launch:
            named = zip(BUFFERS, args[0], strict=True)
            self.buffers = [(each.data_ptr(), each.nbytes, name not in READ_ONLY) for name, each in named]
        return operator(*args, **(kwargs or {}))

    def _module(self, source, architecture, options):
        """The driver gets only the cubin. This notes the PTX that it was made from."""
        assert options == kernels.CUDA_OPTIONS

        def read_bytes():
            cubin, ptx, _ = self.compiled(source, architecture)
            self._ptx_of[cubin] = ptx
            return cubin

        return SimpleNamespace(is_built=lambda: False, get=lambda: SimpleNamespace(read_bytes=read_bytes))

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
        value[0] = dict(zip((75, 76), divmod(ARCHITECTURES[device], 10), strict=True))[attribute]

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
        architecture = ARCHITECTURES[context - CONTEXT]
        assert architecture_of(ctypes.string_at(image, 64)) == architecture, "a cubin for another architecture"
        (ptx,) = (ptx for cubin, ptx in self._ptx_of.items() if begins_with(image, cubin))
        self.modules.append((context, ptx))
        module[0] = len(self.modules)

    @api(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        context, ptx = self.modules[module - 1]
        self.functions.append((context, Kernel(ptx, name.decode())))
        function[0] = len(self.functions)

    @api(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(self, function, blocks, by, bz, threads, ty, tz, shared, stream, parameters, extra):
        context, kernel = self.functions[function - 1]
        assert self.contexts[-1:] == [context] == [CONTEXT + self.device], "not the device's context"
        assert stream == STREAM + self.device + self.stream_offset, "not the caller's stream"
        assert (by, bz, ty, tz, extra) == (1, 1, 1, 1, None) and blocks > 0 and 0 < threads <= 1024
        # A kernel's launches take turns too, in case each has one block.
        order = {"backwards": self.launches.count(kernel) % 2, "traced": self.traced}
        self.launches.append(kernel)
        error = kernel.run(parameters[0], blocks, threads, shared, self.buffers, **order)
        assert error is None, error


def begins_with(address, content):
    """Compare a byte at a time, since the memory at `address` may be shorter."""
    memory = ctypes.cast(address, POINTER(ctypes.c_ubyte))
    return all(memory[i] == byte for i, byte in enumerate(content))


def architecture_of(cubin):
    """Read the ELF header's flags, whose layout changed with version 8 of CUDA's ABI."""
    assert cubin[:4] == b"\x7fELF"
    return cubin[49] if cubin[8] >= 8 else cubin[48]


@functools.cache
def driver():
    return Driver()

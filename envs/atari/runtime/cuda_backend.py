"""Load the emulator onto a GPU and launch it there, through the CUDA driver."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch

from envs.atari.kernel.layout import CONSOLE_SLOT_BYTES, Batch, Phase
from envs.atari.kernel.programs import Program
from envs.atari.runtime import cubins
from envs.native.cache import BuildError

WARP = 32
_PICTURE_THREADS = 256


class CudaKernel:
    """The emulator's module in the primary context of one device, which is the context that torch uses."""

    def __init__(self, index: int) -> None:
        compiler = cubins.version()
        from cuda.bindings import driver

        self._driver, self._device = driver, torch.device("cuda", index)
        # Machine code from any NVRTC of one major version loads on every driver of that version or a later one.
        supported = self._call("cuDriverGetVersion")
        if supported // 1000 < compiler[0]:
            raise BuildError(
                f"The NVIDIA driver supports CUDA {supported // 1000}.{supported % 1000 // 10}, too old for NVRTC "
                f"{compiler[0]}.{compiler[1]}. Update the driver, or install a build of torch for CUDA "
                f"{supported // 1000} together with its cuda-bindings and NVRTC."
            )
        self._call("cuInit", 0)
        card = self._call("cuDeviceGet", index)
        attribute = driver.CUdevice_attribute
        major = self._call("cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card)
        minor = self._call("cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card)
        self.name = self._call("cuDeviceGetName", 256, card).split(b"\0")[0].decode()
        self._architecture = 10 * major + minor
        cubin = cubins.cubin_for(self._architecture)
        self._context = self._call("cuDevicePrimaryCtxRetain", card)
        names = [f"{phase.name.lower()}_kernel" for phase in Phase]
        self._functions = dict(zip(Phase, self._load_module(cubin, names), strict=True))
        self._programs: dict[str, Any] = {}

    def is_built(self, program: Program) -> bool:
        """Whether `load` would compile nothing."""
        return program.name in self._programs or cubins.is_cached(self._architecture, program)

    def load(self, program: Program) -> None:
        if program.name not in self._programs:
            cubin = cubins.cubin_for(self._architecture, program)
            (self._programs[program.name],) = self._load_module(cubin, ["program_kernel"])

    def launch(self, batch: Batch, program: Program | None) -> None:
        """Queue one kernel for each phase on torch's current stream. The driver copies `batch` before it returns."""
        if program:
            self.load(program)
        stream = torch.cuda.current_stream(self._device).cuda_stream
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(batch))
        with self._current():
            for phase in [each for each in Phase if each & batch.phases]:
                batch.phases = phase
                function, blocks, threads, shared = self._shape(batch, phase, program)
                shape = (blocks, 1, 1, threads, 1, 1, shared)
                self._call("cuLaunchKernel", function, *shape, stream, ctypes.addressof(parameters), 0)

    def _shape(self, batch: Batch, phase: Phase, program: Program | None) -> tuple[Any, int, int, int]:
        """Return a phase's kernel, its blocks, their threads and their bytes of dynamic shared memory."""
        if phase not in (Phase.PLAY, Phase.RUN_SCRIPT):
            return self._functions[phase], batch.count, _PICTURE_THREADS, 0
        if program:
            return self._programs[program.name], batch.count, WARP, 0
        return self._functions[phase], -(-batch.count // batch.width), WARP, batch.width * CONSOLE_SLOT_BYTES

    def _load_module(self, cubin: bytes, kernels: list[str]) -> list[Any]:
        with self._current():
            module = self._call("cuModuleLoadData", cubin)
            return [self._call("cuModuleGetFunction", module, name.encode()) for name in kernels]

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, function)(*arguments)
        if status == self._driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise torch.OutOfMemoryError(
                f"{self._device} has no memory left for the Atari emulator. "
                "Use fewer envs or a smaller replay, or stop other programs on that GPU."
            )
        if status:
            error = RuntimeError if function == "cuLaunchKernel" else BuildError
            raise error(f"{function} failed on {self._device} with {status.name}. Run `resident-check` and report it.")
        return results[0] if results else None


@functools.cache
def cuda_kernel(index: int) -> CudaKernel:
    return CudaKernel(index)

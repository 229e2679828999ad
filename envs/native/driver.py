"""Load NVRTC's modules onto a GPU and launch their kernels, through the CUDA driver."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import torch

from envs.native import nvrtc
from envs.native.cache import BuildError, CacheEntry


class Gpu:
    """One device's primary context, which is the context that torch uses."""

    def __init__(self, index: int) -> None:
        compiler = nvrtc.version()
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
        handle, attribute = self._call("cuDeviceGet", index), driver.CUdevice_attribute
        major = self._call("cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        minor = self._call("cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        self.name = self._call("cuDeviceGetName", 256, handle).split(b"\0")[0].decode()
        self.architecture = 10 * major + minor
        self._context = self._call("cuDevicePrimaryCtxRetain", handle)

    def load(self, entry: CacheEntry, kernels: list[str]) -> list[Any]:
        """Load an `nvrtc.module`, after building it if need be, and return the kernels of these names."""
        image = entry.get().read_bytes()
        with self._current():
            module = self._call("cuModuleLoadData", image)
            return [self._call("cuModuleGetFunction", module, name.encode()) for name in kernels]

    def launch(self, kernel: Any, argument: ctypes.Structure, blocks: int, threads: int, shared_bytes: int = 0) -> None:
        """Queue a kernel on torch's current stream. The driver copies `argument` before this returns."""
        stream = torch.cuda.current_stream(self._device).cuda_stream
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
        shape = (blocks, 1, 1, threads, 1, 1, shared_bytes)
        with self._current():
            self._call("cuLaunchKernel", kernel, *shape, stream, ctypes.addressof(parameters), 0)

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
                f"{self._device} has no memory left for a kernel. "
                "Use fewer envs or a smaller replay, or stop other programs on that GPU."
            )
        if status:
            error = RuntimeError if function == "cuLaunchKernel" else BuildError
            raise error(f"{function} failed on {self._device} with {status.name}. Run `resident-check` and report it.")
        return results[0] if results else None

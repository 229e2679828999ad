"""CUDA streams, for work that a GPU may do side by side."""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

# By device index, the streams that nobody holds. Torch caches memory for each stream, so they are used again.
_idle: dict[int, list[torch.cuda.Stream]] = defaultdict(list)


class PrivateStream:
    """A CUDA stream that nothing else uses while this object lives. On other devices its methods do nothing.

    `torch.cuda.Stream()` hands out the same 32 again and again. Graphs that were captured on one stream share its
    cuBLAS workspace, so they cannot be replayed side by side, and freeing one frees the workspace of the other.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.stream: torch.cuda.Stream | None = None
        if device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            self.stream = _idle[index].pop() if _idle[index] else _new_stream(index)
            weakref.finalize(self, _idle[index].append, self.stream)

    def fork(self) -> None:
        """Make this stream wait for all that has been queued on the current one."""
        if self.stream is not None:
            self.stream.wait_stream(torch.cuda.current_stream(self._device))

    def join(self) -> None:
        """Make the current stream wait for all that has been queued on this one."""
        if self.stream is not None:
            torch.cuda.current_stream(self._device).wait_stream(self.stream)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Queue a block's work on this stream."""
        if self.stream is None:
            yield
        else:
            with torch.cuda.stream(self.stream):
                yield

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets a stream of its own."""
        return PrivateStream, (self._device,)


class Branches:
    """Runs `count` functions side by side. In a CUDA graph they become its branches. On a CPU they run in turn."""

    def __init__(self, device: torch.device, count: int) -> None:
        self._streams = [PrivateStream(device) for _ in range(count - 1)]

    def run(self, functions: Sequence[Callable[[], Any]]) -> list[Any]:
        """Call the functions and return their results. No function may write what another reads.

        The last runs on the current stream, as do any for which there is no branch left.
        """
        streams = self._streams[: len(functions) - 1]
        for stream in streams:
            stream.fork()
        try:
            results = []
            for stream, function in zip(streams, functions, strict=False):
                with stream.current():
                    results.append(function())
            return results + [function() for function in functions[len(streams) :]]
        finally:
            for stream in streams:
                stream.join()


def _new_stream(index: int) -> torch.cuda.Stream:
    """Create a stream through the driver. One made through torch's runtime would wait for the default stream."""
    handle, non_blocking = ctypes.c_void_p(), 1
    with torch.cuda.device(index):
        torch.cuda.mem_get_info()  # Any call of the runtime gives this thread the device's context.
        if status := ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), non_blocking):
            raise RuntimeError(f"cuStreamCreate failed on cuda:{index} with error {status}.")
    return torch.cuda.ExternalStream(handle.value, index)

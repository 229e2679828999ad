"""Work that a GPU may do side by side."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


class Branches:
    """Runs functions on streams of their own, between two points of the current one. In a CUDA graph they become its
    branches. On another device they run in turn."""

    def __init__(self, device: torch.device, count: int) -> None:
        self._device, self._count = device, count
        self._streams = [torch.cuda.Stream(device) for _ in range(count - 1)] if device.type == "cuda" else []

    def run(self, functions: Sequence[Callable[[], object]]) -> None:
        """The first stays on the current stream. They must not write to anything that another reads."""
        if not self._streams:
            for function in functions:
                function()
            return
        main = torch.cuda.current_stream(self._device)
        for stream in self._streams:
            stream.wait_stream(main)
        try:
            for stream, function in zip([main, *self._streams], functions, strict=True):
                with torch.cuda.stream(stream):
                    function()
        finally:
            for stream in self._streams:
                main.wait_stream(stream)

    def __reduce__(self) -> tuple[Any, ...]:
        """A stream cannot be copied."""
        return Branches, (self._device, self._count)

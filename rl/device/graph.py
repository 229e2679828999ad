"""Run a function as one CUDA graph."""

import gc
import traceback
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

import torch

from envs.device.streams import PrivateStream
from rl.errors import UserError

# Enough calls for every lazy allocation, compilation and choice of kernel to have happened.
EAGER_CALLS = 3


class CaptureError(UserError):
    """A function did something that a CUDA graph cannot hold."""


class Graphed:
    """Calls a function eagerly a few times, then captures it and replays it. Every call takes effect exactly once.

    The function is passed to each call and not kept. A bound method would tie its owner and the graph into a reference
    cycle, and the graph's memory would then outlive its owner.
    """

    def __init__(self, device: torch.device, what: str) -> None:
        self._device, self.what, self._calls = device, what, 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = PrivateStream(device)

    @property
    def captured(self) -> bool:
        return self._graph is not None

    def __call__(self, function: Callable[[], None]) -> None:
        self._calls += 1
        if self._graph is None:
            self._stream.fork()
            try:
                with self._stream.current():
                    if self._calls <= EAGER_CALLS:
                        return function()
                    self._graph = self._capture(function)
            finally:
                self._stream.join()
        self._graph.replay()

    def _capture(self, function: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Record the kernels without running them, so a failure leaves every tensor as it was."""
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        graph, random_state, was_collecting = torch.cuda.CUDAGraph(), generator.clone_state(), gc.isenabled()
        failure = None
        gc.disable()  # The collector might free another graph, which CUDA forbids during a capture.
        try:
            # Other threads, such as NCCL's watchdog, must stay free to call CUDA meanwhile.
            with torch.cuda.graph(graph, stream=self._stream.stream, capture_error_mode="thread_local"):
                try:
                    function()
                except BaseException as error:
                    failure = error  # Ending a broken capture raises too, which would hide this.
                    raise
        except BaseException as error:
            # A broken capture leaves the generator in capture mode, where it refuses to draw.
            generator.graphsafe_set_state(random_state)
            failure = failure or error
            if not isinstance(failure, Exception) or isinstance(failure, torch.OutOfMemoryError | UserError):
                raise failure from None
            raise self._explained(failure) from failure
        finally:
            if was_collecting:
                gc.enable()
        return graph

    def _explained(self, error: BaseException) -> CaptureError:
        error = error.__cause__ or error  # An env's own error comes wrapped.
        stack, library = traceback.extract_tb(error.__traceback__), Path(torch.__file__).parent
        # A dispatch mode's frames lie below torch's own, and are no more the cause than those are.
        frames = takewhile(lambda frame: frame.name != "__torch_dispatch__", stack)
        line = [frame for frame in frames if not Path(frame.filename).is_relative_to(library)][-1]
        cause = str(error).partition("\n")[0].rstrip(".")
        return CaptureError(
            f"The {self.what} cannot be captured as a CUDA graph. At {line.filename}:{line.lineno}: {cause}. "
            "A graph cannot read from the device or copy from the host. Change that line, or set "
            "learner.cuda_graph=false, which is several times slower."
        )

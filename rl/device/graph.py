"""Run a function as one CUDA graph."""

import logging
from collections.abc import Callable
from functools import cached_property

import torch

# Enough calls for every lazy allocation, compilation and choice of kernel to have happened.
EAGER_CALLS = 3

_log = logging.getLogger(__name__)


class Graphed:
    """Calls `function` eagerly a few times, then captures it and replays it. Every call takes effect exactly once."""

    def __init__(
        self, function: Callable[[], None], device: torch.device, what: str = "iteration", *, quiet: bool = False
    ) -> None:
        self._function, self._device, self._what = function, device, what
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls, self._quiet = 0, quiet

    @property
    def captured(self) -> bool:
        return self._graph is not None

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Capture cannot use the default stream.

        Libraries keep a workspace for each stream, so graphs that replay side by side must be captured on different
        ones. Torch hands out the same few again and again, so a caller's own stream is the safer choice.
        """
        current = torch.cuda.current_stream(self._device)
        return torch.cuda.Stream(self._device) if current == torch.cuda.default_stream(self._device) else current

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            self._on_side_stream(self._function)
            return
        if self._calls == EAGER_CALLS + 1:
            self._on_side_stream(self._capture)
        if self._graph is None:
            self._function()
        else:
            self._graph.replay()

    def _on_side_stream(self, function: Callable[[], None]) -> None:
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            function()
        main.wait_stream(self._stream)

    def _capture(self) -> None:
        generator = torch.cuda.default_generators[self._stream.device.index]
        random_state = generator.clone_state()
        graph = torch.cuda.CUDAGraph()
        try:
            # Capture records the kernels without running them, so a failure leaves every tensor as it was.
            # Other threads, such as NCCL's watchdog, must stay free to call CUDA meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._function()
        except RuntimeError as error:
            # A broken capture leaves the generator's state in capture mode, where it refuses to draw.
            generator.graphsafe_set_state(random_state)
            # Ending a broken capture raises as well, and hides the cause.
            _log.warning(
                "CUDA graph capture failed, so the %s goes on eagerly, which is slower. "
                "learner.cuda_graph=false skips the attempt. The cause: %s",
                self._what,
                error.__context__ or error,
            )
        else:
            self._graph = graph
            _log.log(logging.DEBUG if self._quiet else logging.INFO, "Captured the %s as one CUDA graph.", self._what)

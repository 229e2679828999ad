"""Communication between the processes (ranks) that train one agent. With one process, it does nothing."""

import faulthandler
import gc
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rl.errors import UserError

T = TypeVar("T")

_LOST = (
    "Rank {} has lost contact with another, which has failed or has been silent for distributed.timeout_seconds. "
    "Continue from the last checkpoint with resume=."
)
_SECONDS_TO_EXIT = 20
_SECONDS_BETWEEN_CHECKS = 0.5
_watched_since: list[float] = []  # When each open `watching` block began. Like the process group, it is global.


class RankError(UserError):
    """Another rank has died, or does not answer."""


@dataclass(frozen=True)
class Ranks:
    """This process's place among the others. Every rank must make the same exchanges in the same order."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # On this machine.
    local_size: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        """Read what `torchrun` sets."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        if missing := [name for name in names if name not in os.environ]:
            raise UserError(f"WORLD_SIZE is set, but {missing[0]} is not. Start the ranks with torchrun, or unset it.")
        return cls(*(int(os.environ[name]) for name in names))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, device: torch.device, *, timeout_seconds: float) -> Iterator[None]:
        """Join the process group. GPU tensors use NCCL, and all else Gloo, so no host message waits for the device."""
        if self.size == 1:
            yield
            return
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        self._exchange(dist.init_process_group, backend, timeout=timedelta(seconds=timeout_seconds))
        # Later than Gloo's timeout, which raises an error that can be handled.
        threading.Thread(target=self._watch, args=[1.5 * timeout_seconds], name="watchdog", daemon=True).start()
        yield
        # NCCL waits for any graph that holds its kernels. After a failure it would also wait for the lost rank.
        gc.collect()
        dist.destroy_process_group()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Exit the process if the ranks are joined and a block that waits for the device outlasts the timeout.

        NCCL's own timeout does not cover an exchange inside a CUDA graph. If a rank is lost there, the others' kernels
        spin forever, and no exception can reach a thread that waits for them. Checkpoints are atomic, so none is lost.
        """
        _watched_since.append(time.monotonic() if self.size > 1 else math.inf)
        try:
            yield
        finally:
            _watched_since.pop()

    def share(self, total: int, key: str) -> int:
        """Return one rank's part of `total`, the value of the setting `key`."""
        if total % self.size:
            raise UserError(f"{key}={total} is a total over {self.size} ranks. Make it a multiple of {self.size}.")
        return total // self.size

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum over the ranks, in place."""
        self._exchange(dist.all_reduce, tensor)
        return tensor

    def average(self, tensors: list[Tensor]) -> None:
        """Average over the ranks, in place and in one exchange."""
        if self.size > 1:
            flat = self.sum(torch.cat([tensor.reshape(-1) for tensor in tensors])).div_(self.size)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def concatenate(self, batch: Tensor) -> Tensor:
        if self.size == 1:
            return batch
        parts = [batch.new_empty(batch.shape) for _ in range(self.size)]
        self._exchange(dist.all_gather, parts, batch.contiguous())
        return torch.cat(parts)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with rank 0's."""
        if self.size == 1:
            return
        for tensor in tensors:
            dense = tensor.detach().contiguous()
            self._exchange(dist.broadcast, dense, 0)
            tensor.detach().copy_(dense)

    def broadcast(self, value: T) -> T:
        """Return rank 0's `value`."""
        box = [value]
        self._exchange(dist.broadcast_object_list, box, 0, device=torch.device("cpu"))
        return box[0]

    def any(self, flag: bool) -> bool:
        """Return whether `flag` holds on any rank, once all have made this call."""
        return flag if self.size == 1 else bool(self.sum(torch.tensor([int(flag)])))

    def wait(self) -> None:
        self.any(False)

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """Let one rank at a time run a block that makes no exchange."""
        for _ in range(self.rank):
            self.wait()
        yield
        for _ in range(self.rank, self.size):
            self.wait()

    def on_leader(self, work: Callable[[Callable[[], bool]], T], should_stop: Callable[[], bool]) -> T | None:
        """Run `work(should_stop)` on rank 0 alone. The others join each call of `should_stop`, so none times out."""
        if not self.leads:
            while self.any(False):
                should_stop()
            return None
        result = work(lambda: self.any(True) and should_stop())
        self.any(False)
        return result

    def _watch(self, seconds: float) -> None:
        while all(time.monotonic() < start + seconds for start in tuple(_watched_since)):
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        try:
            print(f"error: {_LOST.format(self.rank)}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)

    def _exchange(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        if self.size == 1:
            return
        try:
            function(*arguments, **options)
        except RuntimeError as error:
            # Freeing a graph that is stuck in an exchange would hang the exit, and Python's threads with it.
            faulthandler.dump_traceback_later(_SECONDS_TO_EXIT, exit=True, file=os.open(os.devnull, os.O_WRONLY))
            raise RankError(f"{_LOST.format(self.rank)} The cause: {error}") from error


ALONE = Ranks()

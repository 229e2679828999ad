"""`launcher=together`: a sweep's jobs in one process, each with its own stream.

The host takes them in turn, an iteration at a time. A turn only queues work, so a GPU runs them all at once. Each job
has a thread to keep its place, but only one thread runs at a time: so they can share what is global to the process.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable

import torch

from envs.device.streams import PrivateStream
from rl.device.memory import free_memory, release_memory
from rl.runs.signals import stop_requests
from rl.sweeps.identity import Job
from rl.sweeps.job import JobError, NoRoomYet, run_job
from rl.sweeps.launch import Launch
from rl.training.trainer import Trainer

_MOST_AT_ONCE = 32  # CUDA has no more hardware queues.
_HEADROOM = 1.25

_log = logging.getLogger(__name__)


class Turns:
    """Threads that run one at a time, in a ring."""

    def __init__(self) -> None:
        self._ring = deque([threading.Semaphore(0)])  # The first is that of the thread which runs.

    def start(self, work: Callable[[], None], name: str) -> None:
        """Let `work` run in a thread of its own, from its first turn."""

        def run() -> None:
            own.acquire()
            try:
                work()
            finally:
                self._ring.popleft()
                self._ring[0].release()

        self._ring.append(own := threading.Semaphore(0))
        threading.Thread(target=run, name=name, daemon=True).start()

    def pass_on(self) -> None:
        """Return when the others have had a turn."""
        own = self._ring[0]
        self._ring.rotate(-1)
        self._ring[0].release()
        own.acquire()


class Together:
    """Runs jobs in turns, and starts another whenever there is memory for it."""

    def __init__(self, launch: Launch, jobs: list[Job]) -> None:
        self._launch, self._waiting = launch, deque(enumerate(jobs))
        self._turns = Turns()
        self._running: dict[str, Trainer | None] = {}  # By the name of the job, which its thread has too.
        self._streams: dict[str, PrivateStream] = {}
        self._devices = _devices(jobs[0])
        self._free_before = 0  # Of the newest job.
        self._largest_need = 0
        self._is_full = False
        self._failure: JobError | None = None

    def run(self) -> None:
        with stop_requests(also=self._take_turns):
            while self._waiting or self._running:
                if self._waiting and self._has_room():
                    self._start(*self._waiting.popleft())
                self._turns.pass_on()
        if self._failure:
            raise self._failure

    def _has_room(self) -> bool:
        """Whether another job fits in memory. A job's need is known once it has made its first updates."""
        if not self._running:
            return True
        is_settled = all(trainer and trainer.has_settled for trainer in self._running.values())
        if self._is_full or not is_settled or len(self._running) >= _MOST_AT_ONCE:
            return False
        free = self._free_memory()
        self._largest_need = max(self._largest_need, self._free_before - free)
        self._is_full = free < _HEADROOM * self._largest_need
        if self._is_full:
            _log.info("Memory allows %d job(s) at once. The next starts when one ends", len(self._running))
        return not self._is_full

    def _start(self, number: int, job: Job) -> None:
        name = self._launch.names[job.digest]

        def work() -> None:
            try:
                run_job(self._launch, job, number=number, on_start=self._begin, may_wait=len(self._running) > 1)
                self._is_full = False
            except NoRoomYet:
                self._waiting.appendleft((number, job))
                self._is_full = True
            except Exception as error:
                self._failure, self._is_full = JobError(str(error)), False
            finally:
                del self._running[name]
                release_memory()
                self._streams.pop(name, None)

        self._running[name], self._free_before = None, self._free_memory()
        self._turns.start(work, name)

    def _begin(self, trainer: Trainer) -> None:
        name = threading.current_thread().name
        self._running[name] = trainer
        self._streams[name] = own = PrivateStream(trainer.device)
        if own.stream is not None:
            own.fork()
            torch.cuda.set_stream(own.stream)  # For this thread alone.

    def _take_turns(self) -> bool:
        """Pass the turn to the next job. Each job calls this whenever it asks whether to stop."""
        if trainer := self._running.get(threading.current_thread().name):
            self._turns.pass_on()
            trainer.activate()
        return False

    def _free_memory(self) -> int:
        return sum(map(free_memory, self._devices))


def _devices(job: Job) -> list[torch.device]:
    """Return the devices over which the jobs are spread."""
    name = job.config.device
    if name == "cpu" or not torch.cuda.is_available():
        return [torch.device("cpu")]
    indices = range(torch.cuda.device_count())
    return [torch.device("cuda", index) for index in indices if name in ("auto", "cuda", f"cuda:{index}")]

"""Count the operators of an iteration, without views and allocations: python -m benchmarks.operators

On a GPU most are a kernel each, and they run one after another. These are counts, not timings.
"""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.timing import row
from rl.config.loading import load_config
from rl.runs.wiring import build_trainer

_NO_WORK = ("empty", "new_empty", "_unsafe_view", "_record_function")


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view and not func.overloadpacket.__name__.startswith(_NO_WORK)
        return func(*args, **kwargs or {})


def count(function: Callable[[], None]) -> int:
    with Counter() as counter:
        function()
    return counter.count


def count_iteration(*arguments: str) -> tuple[int, int]:
    """Return the operators that collect, and those that learn."""
    trainer = build_trainer(load_config([*arguments, "device=cpu", "threads=1", "env.translate=false"]))
    while not trainer.learning:
        trainer.iterate()
    trainer.iterate()
    return count(trainer.collect), count(trainer.learn)


if __name__ == "__main__":
    print("| Arguments | To collect | To learn | In all |\n|---|---|---|---|")
    for each in ("agent=rainbow", "agent=rainbow recipe=card", "agent=dqn", "agent=a2c"):
        short = "agent.warmup_steps=80" if "a2c" in each else "replay.min_size=1"
        counts = count_iteration(*each.split(), short)
        row(f"`{each}`", *map(str, (*counts, sum(counts))))

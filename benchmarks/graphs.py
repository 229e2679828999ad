"""Count the nodes of an iteration's CUDA graph: python -m tests.rehearsal python -m benchmarks.graphs

The full sizes need REHEARSAL_MEMORY_GB=18. These are counts, not timings.
"""

from benchmarks.timing import row
from rl.config.loading import load_config
from rl.device.memory import release_memory
from rl.runs.wiring import build_trainer
from tests.rehearsal import observer

COMMANDS = ["agent=rainbow", "agent=rainbow learner.overlap=false", "agent=rainbow recipe=card", "agent=dqn"]
# Its activations do not fit beside a full replay, whose size changes no node.
COMMANDS += ["agent=btr replay.capacity=524288"]

if __name__ == "__main__":
    print("| An iteration of | Nodes | Longest chain |\n|---|---|---|")
    for command in COMMANDS:
        trainer = build_trainer(load_config([*command.split(), "replay.min_size=1", "threads=1"]))
        while not trainer.captured:
            trainer.iterate()
        row(f"`{command}`", str(len(observer.graphs[-1].nodes)), str(observer.graphs[-1].longest_chain))
        del trainer
        release_memory()

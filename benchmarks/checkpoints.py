"""Measure the size and saving time of a full default replay: python -m benchmarks.checkpoints [GAME ...]"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import row, spread
from rl.config.loading import load_config
from rl.device.memory import release_memory, return_freed_host_memory
from rl.files import save_tensors
from rl.runs.replay_parts import count_parts, write_parts
from rl.runs.wiring import build_trainer
from rl.storage.transition import Transition

GAMES = ["pong", "zaxxon", "battle_zone", "yars_revenge"]
ROUNDS = 5
Columns = dict[str, Tensor]


def played(game: str) -> Columns:
    """Return the default agent's replay, filled by random play."""
    trainer = build_trainer(load_config([f"env.game={game}", "device=cpu", "threads=1"]))
    env = trainer.env
    for _ in range(trainer.config.replay.capacity // env.num_envs):
        action = torch.randint(env.single_action_space.n, (env.num_envs,))
        trainer.replays["replay"].add(Transition.of(action, env.step(action)))
    return trainer.replay_rows()


def write_uncompressed(directory: Path, columns: Columns) -> None:
    """Write the parts as checkpoint format 4 did."""
    size = -(-len(columns["frame"]) // count_parts(columns))
    for start in range(0, len(columns["frame"]), size):
        part = {name: column[start : start + size].clone() for name, column in columns.items()}
        save_tensors(directory / f"{start}.pt", part)
        return_freed_host_memory()


def measure(write: Callable[[Path, Columns], None], columns: Columns) -> tuple[float, float, float]:
    """Return the megabytes, the CPU seconds and the wall seconds of one save."""
    with tempfile.TemporaryDirectory(dir=".") as directory:
        cpu, wall = time.process_time(), time.perf_counter()
        write(Path(directory), columns)
        seconds = time.process_time() - cpu, time.perf_counter() - wall
        return sum(part.stat().st_size for part in Path(directory).iterdir()) / 1e6, *seconds


if __name__ == "__main__":
    print("| Game | Parts | MB | CPU seconds | Wall seconds |\n|---|---|---|---|---|")
    writers = {"compressed": write_parts, "uncompressed": write_uncompressed}
    for game in sys.argv[1:] or GAMES:
        columns = played(game)
        rounds = np.array([[measure(write, columns) for write in writers.values()] for _ in range(ROUNDS)])
        for name, (size, cpu, wall) in zip(writers, rounds.transpose(1, 2, 0), strict=True):
            row(game, name, f"{size[0]:,.0f}", spread(cpu, "{:.1f}"), spread(wall, "{:.1f}"))
        del columns
        release_memory()

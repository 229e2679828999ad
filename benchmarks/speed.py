"""Time us and our peers on the CPU, interleaved, and print a Markdown table: python -m benchmarks.speed

It needs `pip install ".[bench]"` and an idle machine.
"""

import argparse
import os
from pathlib import Path

from rl.cli import share_cores

PARTS = ["peers", "scaling", "baselines", "rainbow", "replay"]


def main() -> None:
    share_cores()  # Before torch is loaded.
    from benchmarks import emulation, training
    from envs.atari import game_id
    from rl.report.scores import RANDOM_AND_HUMAN

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--games", nargs="+", type=game_id, default=list(RANDOM_AND_HUMAN))
    parser.add_argument("--envs", type=int, default=16, help="for each emulator")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--plot", type=Path, help="a PNG of each game's ratio")
    arguments = parser.parse_args()

    print("| Measure | Median (range over rounds) |\n|---|---|")
    if "peers" in arguments.parts:
        emulation.against_peers(arguments.games, arguments.envs, arguments.threads, arguments.plot)
    if "scaling" in arguments.parts:
        emulation.scaling(arguments.threads)
    if "baselines" in arguments.parts:
        training.against_stable_baselines(arguments.threads)
    if "rainbow" in arguments.parts:
        training.rainbow(arguments.threads)
    if "replay" in arguments.parts:
        training.replay_size()


if __name__ == "__main__":
    main()

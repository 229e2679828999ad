"""Compare every game with ALE on every frame of a long random play: python -m benchmarks.parity"""

import argparse
import sys

import torch

from envs.atari import game_id, game_ids
from envs.atari._parity import Mismatch, Played, compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", type=game_id, default=game_ids())
    parser.add_argument("--frames", type=int, default=100_000, help="for each game")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--interpreter", action="store_true", help="in place of each ROM's translation")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    settings = {"device": arguments.device, "translate": not arguments.interpreter, "num_threads": 1}
    equal: list[Played] = []
    for game in arguments.games:
        try:
            # The limit gives later starts to the games that random play never ends.
            played = compare(game, arguments.frames, max_episode_frames=40_000, **settings)
        except Mismatch as mismatch:
            print(f"DIFFERS: {mismatch}", flush=True)
        else:
            equal.append(played)
            print(f"{game}: equal; {played.episodes} episodes ended, {played.rewards} rewards", flush=True)
    frames, episodes = sum(each.frames for each in equal), sum(each.episodes for each in equal)
    print(f"{len(equal)} of {len(arguments.games)} games equal ALE: {frames:,} frames, {episodes:,} episode ends")
    sys.exit(len(equal) < len(arguments.games))


if __name__ == "__main__":
    main()

"""The emulator's speed with standard preprocessing: against its peers, and against itself."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Work, rates, row, spread
from envs.atari import AtariEnv

FRAMESKIP = 4


def stepper(env: Any, num_envs: int, actions: int) -> Work:
    random = np.random.default_rng(0)

    def step() -> int:
        env.step(random.integers(actions, size=num_envs, dtype=np.int32))
        return num_envs * FRAMESKIP

    return step


def ours(game: str | list[str], num_envs: int, threads: int, **settings: Any) -> Work:
    env = AtariEnv(game, num_envs, translate=True, num_threads=threads, **settings)
    env.reset(seed=0)
    return stepper(env, num_envs, len(env.action_names))


def peers(game: str, num_envs: int, threads: int) -> dict[str, Work]:
    import envpool
    from ale_py.vector_env import AtariVectorEnv

    same = {"num_envs": num_envs, "num_threads": threads, "repeat_action_probability": 0.25, "use_fire_reset": False}
    ale = AtariVectorEnv(game, reward_clipping=False, **same)  # type: ignore[arg-type]
    pool = envpool.make_gymnasium(game.title().replace("_", "") + "-v5", **same)
    ale.reset(seed=0), pool.reset()
    actions = int(pool.action_space.n)
    return {"AtariVectorEnv": stepper(ale, num_envs, actions), "EnvPool": stepper(pool, num_envs, actions)}


def against_peers(games: list[str], num_envs: int, threads: int, plot: Path | None) -> None:
    speeds = {}
    for game in games:
        contestants = {"ours": ours(game, num_envs, threads), **peers(game, num_envs, threads)}
        for work in contestants.values():
            for _ in range(50):  # Past the first seconds, in which little happens.
                work()
        speeds[game] = rates(contestants, rounds=5, seconds=0.1)
        print(game, {name: round(np.median(each)) for name, each in speeds[game].items()}, file=sys.stderr)

    def mean(per_game: list[np.ndarray]) -> np.ndarray:
        return np.exp(np.log(per_game).mean(axis=0))

    ratios = {}
    for game, speed in speeds.items():
        ratios[game] = speed["ours"] / max(speed["AtariVectorEnv"], speed["EnvPool"], key=np.median)
    order = sorted(ratios, key=lambda game: np.median(ratios[game]))
    for name in speeds[games[0]]:
        row(f"Frames/s, geometric mean: {name}", spread(mean([speed[name] for speed in speeds.values()]), "{:,.0f}"))
    row(f"Against the faster peer, geometric mean of {len(games)} games", spread(mean(list(ratios.values()))))
    row(f"The lowest game, {order[0]}", spread(ratios[order[0]]))
    row(f"The highest game, {order[-1]}", spread(ratios[order[-1]]))
    if plot:
        draw({game: ratios[game] for game in order}, plot)


def draw(ratios: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    median, lowest, highest = np.percentile(list(ratios.values()), [50, 0, 100], axis=1)
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    axes.bar(list(ratios), median, yerr=[median - lowest, highest - median], error_kw={"linewidth": 0.6})
    axes.axhline(1, color="black", linewidth=1)
    axes.set(ylabel="times the faster peer's frames/s", xmargin=0.01)
    axes.set_title("Resident RL against AtariVectorEnv and EnvPool: median and range of the rounds")
    axes.tick_params("x", rotation=90, labelsize=8)
    figure.savefig(path, dpi=100)


def scaling(threads: int) -> None:
    game = "seaquest"
    if threads > 1:
        speed = rates({count: ours(game, 64, count) for count in (1, threads)}, rounds=15, seconds=0.2)
        row(f"{threads} threads against one", spread(speed[threads] / speed[1]))

    began = time.perf_counter()
    env = AtariEnv("pong", 4096, num_threads=threads)
    env.reset(seed=0)
    row("Making and resetting 4,096 envs", f"{time.perf_counter() - began:.2f} s")
    row("Lasting state of an env", f"{sum(each.nbytes for each in env.snapshot(0).values()) / 1000:.0f} kB")
    del env

    speed = rates({count: ours(game, count, threads) for count in (8, 64, 512, 4096)}, rounds=7, seconds=0.4)
    best = max(speed.values(), key=np.median)
    for count in (8, 4096):
        row(f"A batch of {count:,} against the best size", spread(speed[count] / best, "{:.0%}"))


def many_games(num_envs: int, threads: int) -> None:
    """`num_envs` of each game."""
    games = ["pong", "breakout", "seaquest", "boxing", "qbert", "space_invaders"]
    contestants = {game: ours(game, num_envs, threads, full_action_space=True) for game in games}
    contestants["together"] = ours(games, len(games) * num_envs, threads)
    for work in contestants.values():
        for _ in range(200):
            work()
    speed = rates(contestants, rounds=15, seconds=0.2)
    alone = len(games) / sum(1 / speed[game] for game in games)
    row("Six games in one batch, against the six alone", spread(speed["together"] / alone, "{:.0%}"))

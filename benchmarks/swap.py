"""What Stable-Baselines3's PPO gains when only its env is swapped for ours: python -m benchmarks.swap

It needs `pip install ".[bench]"` and an idle machine. The envs are those of docs/migrating.md.
"""

import argparse

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from benchmarks.timing import Work, rates, row, spread
from envs.adapters import to_sb3
from envs.atari import make_env
from envs.device.machine import usable_cores

GAME, ENVS = "Seaquest", 8
# The usual 4 epochs of minibatches of 256. Rollouts are short, to fit many rounds: the work per step is the same.
ROLLOUT, EPOCHS, BATCH = 32, 4, 256


def make_envs(threads: int) -> dict[str, VecEnv]:
    settings = {"repeat_prob": 0.0, "fire_reset": True, "translate": True, "num_threads": threads}
    envs = {"ours": to_sb3(make_env(GAME, "training", num_envs=ENVS, **settings))}
    for kind in (DummyVecEnv, SubprocVecEnv):
        ale = make_atari_env(f"ale_py:{GAME}NoFrameskip-v4", n_envs=ENVS, seed=0, vec_env_cls=kind)
        envs[kind.__name__] = VecFrameStack(ale, 4)
    return envs


def stepping(env: VecEnv) -> Work:
    random = np.random.default_rng(0)
    env.reset()

    def work() -> int:
        env.step(random.integers(env.action_space.n, size=ENVS))
        return ENVS

    return work


def training(env: VecEnv) -> Work:
    model = PPO("CnnPolicy", env, n_steps=ROLLOUT, n_epochs=EPOCHS, batch_size=BATCH, seed=0, device="cpu")

    def work() -> int:
        model.learn(ROLLOUT * ENVS, reset_num_timesteps=False)
        return ROLLOUT * ENVS

    return work


def report(measure: str, speed: dict[str, np.ndarray]) -> None:
    ours = speed.pop("ours")
    for name, theirs in speed.items():
        figures = f"{np.median(ours):,.0f} against {np.median(theirs):,.0f} steps/s"
        row(f"{measure}, against ALE in `{name}`", f"{spread(ours / theirs)}; {figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    envs = make_envs(arguments.threads)
    print("| Measure | Median (range over rounds) |\n|---|---|")
    for measure, work, seconds in (("The env alone", stepping, 0.5), ("Stable-Baselines3's PPO", training, 2)):
        contestants = {name: work(env) for name, env in envs.items()}
        report(measure, rates(contestants, rounds=arguments.rounds, seconds=seconds))
    for env in envs.values():
        env.close()


if __name__ == "__main__":
    main()

"""The defaults of env=gym beside Stable-Baselines3's: python -m benchmarks.gym_defaults ppo sb3-ppo --tasks Acrobot-v1

It needs `pip install ".[bench]"`. Each run prints the mean score of its last policy.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import stable_baselines3
import torch
from minatar.gym import BaseEnv
from minigrid.wrappers import ImgObsWrapper

import rl
from envs.bridge import from_gymnasium

TASKS = (
    *("MiniGrid-DoorKey-5x5-v0", "Acrobot-v1", "MinAtar/breakout"),
    *("MiniGrid-Empty-Random-6x6-v0", "LunarLander-v3", "Taxi-v4"),
)
EPISODES, LONGEST_EPISODE = 30, 2_500
# An observation and its info -> an action.
Player = Callable[[Any, dict[str, Any]], Any]


def make(task: str) -> gymnasium.Env[Any, Any]:
    if task.startswith("MinAtar/"):
        env = BaseEnv(task.removeprefix("MinAtar/"), use_minimal_action_set=True)
        return gymnasium.wrappers.TimeLimit(env, LONGEST_EPISODE)
    return ImgObsWrapper(gymnasium.make(task)) if task.startswith("MiniGrid") else gymnasium.make(task)


def score(player: Player, task: str) -> float:
    env, total = make(task), 0.0
    for episode in range(EPISODES):
        (obs, info), ended = env.reset(seed=10_000 + episode), False
        while not ended:
            obs, reward, terminated, truncated, info = env.step(int(player(obs, info)))
            total, ended = total + float(reward), terminated or truncated
    return total / EPISODES


def run_ours(agent: str, task: str, steps: int, seed: int, **settings: Any) -> float:
    env = from_gymnasium(partial(make, task), 8)
    trainer = rl.make_trainer(env, agent, {"seed": seed, "total_steps": steps} | settings)
    while trainer.steps < steps:
        trainer.iterate()

    def play(obs: Any, info: dict[str, Any]) -> Any:
        mask = torch.as_tensor(info["action_mask"])[None] if trainer.collector.masks else None
        return trainer.policy.act(torch.as_tensor(obs)[None], epsilon=trainer.config.eval.epsilon, mask=mask)

    return score(play, task)


def run_theirs(agent: str, task: str, steps: int, seed: int) -> float:
    """Return the better score of greedy and sampled actions. The CnnPolicy needs 36x36 pixels, so grids are flat."""
    env = gymnasium.wrappers.FlattenObservation(make(task))
    model = getattr(stable_baselines3, agent.upper())("MlpPolicy", env, seed=seed, device="cpu").learn(steps)

    def play(obs: Any, _: dict[str, Any], *, greedy: bool) -> Any:
        return model.predict(env.observation(obs), deterministic=greedy)[0]

    return max(score(partial(play, greedy=greedy), task) for greedy in (True, False))


def run(agent: str, task: str, steps: int, seed: int, *, masks: bool = True) -> float:
    if agent == "random":
        actions = make(task).action_space
        actions.seed(seed)
        return score(lambda _, info: actions.sample(info.get("action_mask")), task)
    if agent.startswith("sb3-"):
        return run_theirs(agent.removeprefix("sb3-"), task, steps, seed)
    return run_ours(agent, task, steps, seed, **{"agent.action_masks": masks})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+", help="ours by name, sb3-ppo, sb3-dqn or random")
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--no-masks", action="store_true", help="our agents ignore action masks")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for task, agent, seed in itertools.product(arguments.tasks, arguments.agents, arguments.seeds):
        result = run(agent, task, arguments.steps, seed, masks=not arguments.no_masks)
        print(f"{task}, {agent}, seed {seed}: {result:.2f}", flush=True)


if __name__ == "__main__":
    main()

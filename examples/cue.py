"""A task that needs memory: a light shows left or right, and ten steps later the agent is asked which.

python train.py agent=ppo env=gym env.factory=examples.cue.Cue network.recurrent=lstm total_steps=150_000
"""

import gymnasium
import numpy as np


class Cue(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (3,))  # The left light, the right light, and the question.
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, delay: int = 10) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.side, self.time = self.np_random.integers(2), 0
        return np.eye(3, dtype=np.float32)[self.side], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        was_asked = self.time == self.delay
        is_right = was_asked and action == self.side
        self.time += 1
        obs = np.array([0, 0, self.time == self.delay], np.float32)
        return obs, float(is_right), was_asked, False, {"is_success": is_right}

"""A simulator of your own, whose observation is a Dict of a camera image and a state vector.

python examples/custom_env.py
python train.py env=gym env.factory=examples.custom_env.Crossing total_steps=2e4
"""

import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Crossing(gymnasium.Env):
    """Steer towards the light, unless the state says that the controls are swapped. Either alone is a coin toss.

    An episode has 10 steps, and each right action pays 1.
    """

    def __init__(self, size: int = 24) -> None:
        self.observation_space = Dict(image=Box(0, 255, (size, size, 3), np.uint8), state=Box(-1, 1, (2,)))
        self.action_space = Discrete(2)
        self._size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        reward = float(action == self._side ^ self._swapped)
        self._steps += 1
        return self._observe(), reward, self._steps == 10, False, {}

    def _observe(self):
        self._side, self._swapped = self.np_random.integers(2, size=2).tolist()
        image = self.np_random.integers(64, size=(self._size, self._size, 3), dtype=np.uint8)
        row, half = self.np_random.integers(self._size - 4), self._size // 2
        image[row : row + 4, self._side * half : (self._side + 1) * half] = 255
        return {"image": image, "state": np.array([2 * self._swapped - 1, self._steps / 10], np.float32)}


def main(steps: int = 12_000) -> float:
    import rl
    from envs.bridge import from_gymnasium

    env = from_gymnasium(Crossing, num_envs=8, device="cpu")
    trainer = rl.make_trainer(env, "a2c", {"agent.discount": 0.5})
    for goal in (steps * 3 // 4, steps):
        while trainer.steps < goal:
            trainer.iterate()
        score = trainer.report().scalars["episode/return"]
        print(f"step {trainer.steps}: score {score:.1f} of 10")
    env.close()
    return score


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

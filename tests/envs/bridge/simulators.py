"""Gymnasium envs as users write them. Workers import this file, and start faster without torch."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Counter(gymnasium.Env):
    """Counts from 0, pays 1 a step and ends at 3. It returns one array, which it overwrites."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, ending="truncated"):
        self.count, self.ending = np.zeros(1, np.float32), ending

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        ended = self.count[0] == 3
        return self.count, 1, ended and self.ending == "terminated", ended and self.ending == "truncated", {}


class Fragile(Counter):
    """Fails on its `at`-th step for as long as the file `trigger` exists, and leaves its process id beside that."""

    def __init__(self, trigger, at=50, how="raise"):
        super().__init__()
        self.trigger, self.steps_left, self.how = Path(trigger), at, how
        (self.trigger.parent / f"{os.getpid()}.pid").touch()

    def step(self, action):
        self.steps_left -= 1
        if self.steps_left == 0 and self.trigger.exists():
            if self.how == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ArithmeticError("the wheel came off")
        return super().step(action)


class Sampled(gymnasium.Env):
    """Shows random values of a space, and keeps what it showed and was told. It is truncated after 5 steps."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space, self.action_space = observation_space or everything(), action_space or Discrete(3)
        self.shown, self.told = [], []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.told.append(action)
        self.steps += 1
        return self._observe(), 0.5, False, self.steps == 5, {}

    def _observe(self):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1]


def everything():
    return Dict(
        camera=Box(0, 255, (20, 18, 3), np.uint8),
        depth=Box(0, 1, (1, 6, 6), np.float32),
        gear=Discrete(3, start=-1),
        rest=Tuple([MultiBinary(3), MultiDiscrete([2, 4]), Dict(far=Box(0, 60_000, (2,), np.uint16))]),
        speed=Box(-1, 1, (), np.float64),
    )


class Resident:
    """Another library's device array: it hands over its memory by DLPack, and refuses to become anything else."""

    def __init__(self, array):
        self._array, self.shape, self.strides = array, array.shape, getattr(array, "strides", None)

    def __dlpack__(self, **options):
        assert min(self.strides or (0,)) >= 0, "torch may abort on a negative stride"
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __getitem__(self, index):
        assert all(isinstance(part, slice) for part in index)
        return Resident(self._array[index])

    def __array__(self, *_, **__):
        raise AssertionError("a device array was converted to NumPy")

    __iter__ = __len__ = __reduce__ = __array__


class Driving(gymnasium.Env):
    """Renders into one buffer of `library`, and returns it upside down beside a NumPy state."""

    observation_space = Dict(image=Box(0, 255, (224, 224, 3, 1), np.uint8), state=Box(0, 255, (2,)))
    action_space = Discrete(3)

    def __init__(self, library=np, wrap=Resident):
        self.buffer, self.wrap = library.zeros((224, 224, 3, 1), np.uint8), wrap

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        return self._observe(), 1.0, False, self.steps == 6, {}

    def _observe(self):
        self.buffer[0] = self.steps + 1
        return {"state": np.full(2, self.steps, np.float32), "image": self.wrap(self.buffer[::-1])}


gymnasium.register("Driving-v0", Driving)
gymnasium.register("Counter-v0", Counter)

"""Envs and wrappers with the habits of real projects. Workers import this file."""

import multiprocessing
import random
import sys
import threading
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Pays(gymnasium.Env):
    """Pays `rewards[action]` on each of `steps` steps, and shows `level` values of `shown`."""

    action_space = Discrete(2)

    def __init__(self, rewards=(5, 5), steps=10, level=1, shown=0.0):
        self.rewards, self.steps, self.shown = rewards, steps, shown
        self.observation_space = Box(-np.inf, np.inf, (level,))

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        return self.observe(), self.rewards[action], self.count == self.steps, False, self.info()

    def observe(self):
        return np.full(self.observation_space.shape, self.shown + self.count, np.float32)

    def info(self):
        return {}


class Goal(Pays):
    """Every fourth episode succeeds. If `terse`, it says nothing of the others."""

    episodes = 0

    def __init__(self, terse=False):
        super().__init__(steps=2)
        self.terse = terse

    def reset(self, *, seed=None, options=None):
        self.episodes = 1 if seed is not None else self.episodes + 1
        return super().reset()

    def info(self):
        success = self.count == 2 and self.episodes % 4 == 0
        return {"is_success": np.float32(success)} if success or not self.terse else {}


class Spoilt(Pays):
    """On its 45th step `field` is NaN, or it exits."""

    played = 0

    def __init__(self, field):
        super().__init__()
        self.field = field

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.played += 1
        if self.played == 45 and self.field == "exit":
            sys.exit(0)
        spoilt = self.field if self.played == 45 else None
        return obs * np.nan if spoilt == "obs" else obs, np.nan if spoilt == "reward" else reward, *rest


class Random(Pays):
    """Shows draws from one source of randomness."""

    def __init__(self, source):
        super().__init__(level=2)
        self.source, self.action_space = source, Discrete(2)
        self.made = np.random.rand() + random.random()

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return super().reset()

    def observe(self):
        draws = {
            "random": random.random,
            "np.random": np.random.rand,
            "torch": lambda: float(sys.modules["torch"].rand(())),
            "its space": lambda: self.observation_space.sample()[0],
            "np_random": self.np_random.random,
            "the constructor": lambda: self.made,
        }
        return np.array([sum(draws[each]() for each in self.source.split("+")), self.count], np.float32)


class FixedLevels(Pays):
    """Draws what it shows from a generator with a seed of its own."""

    def __init__(self, own_seed):
        super().__init__()
        self.levels = np.random.default_rng(own_seed)

    def observe(self):
        return self.levels.random(1, np.float32)


class HasTorch(Pays):
    """Shows whether its process has imported torch."""

    def observe(self):
        return np.array(["torch" in sys.modules], np.float32)


class Lives(gymnasium.Wrapper):
    """Ends an episode at every third step, and then plays on, as `EpisodicLifeEnv` does."""

    was_real_done = True

    def step(self, action):
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        return self.obs, reward, terminated or self.unwrapped.count % 3 == 0, truncated, info

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.was_real_done else (self.obs, {})


class Centred(gymnasium.ObservationWrapper):
    """A user's own running mean, with no `state_dict`."""

    def __init__(self, env):
        super().__init__(env)
        self.mean = np.zeros(1, np.float32)

    def observation(self, obs):
        self.mean = self.mean + 0.02 * (obs - self.mean)
        return obs - self.mean


class SavedCentred(Centred):
    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]


class Talks(Pays):
    """Fills one `info` anew on each step of two. Only an env of `level` 2 or more gives a `bonus`."""

    level = 1

    def __init__(self):
        super().__init__(steps=2)
        self.said, self.place = {}, np.zeros(2)

    def reset(self, *, seed=None, options=None):
        self.place[:] = 0
        self.said.clear()
        self.said["fuel_cost"] = 99
        return super().reset()[0], self.said

    def info(self):
        self.place += 1
        cost = self.count * self.level
        self.said |= {"fuel_cost": cost if self.level == 1 else cost + 0.5, "place": self.place, "road": "wet"}
        self.said |= {"tyres": {"wear": 0.25}, "valid": False, **({"bonus": 7} if self.level > 1 else {})}
        return self.said

    def harder(self, by, *, name=None):
        self.level += by
        return self.level


class OutOfFuel(Exception):
    def __init__(self, litres, place):
        super().__init__(f"{litres} litres at {place}")


class Awkward(Talks):
    """Does what Gymnasium's `AsyncVectorEnv` cannot take, and its `SyncVectorEnv` can."""

    def __init__(self):
        super().__init__()
        self.observation_space = Box(0, 9, (1,), np.float16)

    def step(self, action):
        assert type(action) is int
        return super().step(action)

    def info(self):
        return super().info() | {"lock": threading.Lock(), "seen": np.arange(self.level)}

    def start_helper(self):
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(0,))
        helper.start()
        helper.join()
        return helper.exitcode

    def fail(self):
        raise OutOfFuel(0, "home")


class NotGymnasium:
    def step(self, action): ...


def endless(num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: Pays(steps=-1)] * num_envs)


gymnasium.register("Spoilt-v0", Spoilt)
